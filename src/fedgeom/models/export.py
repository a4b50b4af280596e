"""Writes a model as one ONNX file, from an image's pixels to its class probabilities, for `Model.export`."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import torch

from fedgeom.core.random import Key
from fedgeom.core.schema import as_record
from fedgeom.models.classifier import Classifier
from fedgeom.models.exact_resize import fit_pixels
from fedgeom.models.export_table import example_columns, numbers_in, take_columns
from fedgeom.models.image_network import ImageNetwork
from fedgeom.models.network import rescale
from fedgeom.utils.errors import FedgeomError, InputError

TOLERANCE = 1e-4
_MAX_BYTES = 2**31 - 2**24


class _Graph(torch.nn.Module):
    def __init__(self, model: Classifier, balanced: bool) -> None:
        super().__init__()
        self.model, self.balanced, self.preprocessing = model, balanced, model.preprocessing
        self.encoder: torch.nn.Module | None = None
        self.backbone = model.network.standalone(model.weights) if isinstance(model.network, ImageNetwork) else None
        if model.encoder:
            from fedgeom.models.backbones import Backbone

            self.encoder = Backbone(model.encoder)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        model = self.model
        if self.preprocessing:
            inputs = fit_pixels(inputs, self.preprocessing).float()
        scaled = rescale(model.weights, model.filled(inputs) if self.encoder is None else self.encoder(inputs))
        if self.backbone is None:
            features = model.network.features(model.weights, scaled, training=False)
        else:
            features = self.backbone(scaled.permute(0, 3, 1, 2)).flatten(1)
        return model.logits(features, self.balanced).softmax(-1)

    def example(self, rows: int, height: int, width: int) -> torch.Tensor:
        if self.preprocessing:
            return torch.tensor(Key("example").rng().integers(256, size=(rows, height, width, 3), dtype=np.uint8))
        weights = self.model.weights
        return weights["input.shift"] + weights["input.scale"] * Key("example").normal(rows, *self.model.shape)


def as_onnx(model: Classifier, balanced: bool) -> bytes:
    """Return the content of the model's ONNX file, after checking that onnxruntime reproduces its probabilities.

    The file takes pixels, or embeddings or features if the model has no encoder and does not learn from pixels.
    """
    graph = _Graph(model, balanced).eval()
    if sum(weight.nbytes for weight in graph.parameters()) > _MAX_BYTES:
        raise InputError("This model is over 2 GB, which is more than one ONNX file can hold.")
    proto = _traced(graph).model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths in them.
    decision = None if balanced else model.decision
    metadata = {"classes": model.classes, "decision": decision, **as_record(model.features), "balanced": balanced}
    for name, value in metadata.items():
        proto.metadata_props.add(key=name, value=json.dumps(value))
    if model.features and model.features.width != len(numbers_in(model.features)):
        take_columns(proto, model.features)
    content = proto.SerializeToString()
    _verify(content, graph)
    return content


def _traced(graph: _Graph) -> Any:
    axes = ["rows", "height", "width"] if graph.preprocessing else ["rows"]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                graph,
                (graph.example(2, 37, 53),),
                input_names=["pixels" if graph.preprocessing else "inputs"],
                output_names=["probabilities"],
                dynamic_shapes=(dict(enumerate(axes)),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise FedgeomError(f"PyTorch cannot export this model: {error.__cause__ or error}") from error
    finally:
        logger.setLevel(level)


def _verify(content: bytes, graph: _Graph) -> None:
    """Compare on another size than the traced one, since an exporter can fix a size without saying so."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    example = graph.example(3, 90, 61)
    inputs = {session.get_inputs()[0].name: example.numpy()}
    if graph.model.features:
        inputs, example = example_columns(graph.model.features, example)
    (probabilities,) = session.run(None, inputs)
    if not (gap := np.abs(probabilities - graph(example).numpy()).max()) <= TOLERANCE:
        raise FedgeomError(f"The exported model differs from the original by {gap:.2g}, and was not written.")
