"""Puts a table's one-hot encoding and marks of gaps into its ONNX file. `export.as_onnx` calls it.

The file then takes `inputs`, the columns of numbers with NaN for a gap, and `categories`, the columns of text with ""
for a gap. It does what `data/one_hot.py` does.
"""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

from fedgeom.core.schema import Column, Schema


def numbers_in(schema: Schema) -> list[Column]:
    """Return the columns of numbers, in the order in which `inputs` holds them."""
    return [column for column in schema.columns if column.kind == "number"]


def take_columns(proto: Any, schema: Schema) -> None:
    """Change an ONNX model that takes encoded rows as `inputs` into one that takes the table's columns."""
    graph, nodes, pieces = proto.graph, list[Any](), []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [output := f"table.{len(nodes)}"], **attributes))
        return output

    def constant(values: np.ndarray) -> str:
        return node("Constant", value=numpy_helper.from_array(values))

    widths = {"inputs": 0, "categories": 0}
    for column in schema.columns:
        source = "inputs" if column.kind == "number" else "categories"
        cells = node("Gather", source, constant(np.array([widths[source]], np.int64)), axis=1)
        widths[source] += 1
        if column.kind == "number":
            pieces += (
                [cells, node("Cast", node("IsNaN", cells), to=TensorProto.FLOAT)] if column.marks_gaps else [cells]
            )
            continue
        # Other usual cases are listed too, because ONNX's own folding of case depends on the machine's locale.
        cases = (str.lower, str.upper, str.capitalize, str.title, str)
        places = {case(name): place for case in cases for place, name in enumerate(column.categories)} | {"": -2}
        keys = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": -1}
        codes = node("LabelEncoder", cells, domain="ai.onnx.ml", **keys)
        pieces.append(node("Flatten", node("Gather", constant(_encodings(column)), codes, axis=0)))

    encoded = node("Concat", *pieces, axis=1)
    for existing in graph.node:
        existing.input[:] = [encoded if name == "inputs" else name for name in existing.input]
    nodes += list(graph.node)
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    for source, kind in (("inputs", TensorProto.FLOAT), ("categories", TensorProto.STRING)):
        if widths[source]:
            graph.input.append(helper.make_tensor_value_info(source, kind, ["rows", widths[source]]))
    if widths["categories"]:
        proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))


def example_columns(schema: Schema, encoded: torch.Tensor) -> tuple[dict[str, np.ndarray], torch.Tensor]:
    """Return the file's inputs for three rows, and the same rows encoded. The numbers are taken from `encoded`.

    The first row has known categories, the second has gaps, and the third has unknown categories.
    """
    x, numbers, texts = encoded.numpy().copy(), [], []
    for column, span in schema.spans():
        if column.kind == "number":
            x[1, span] = np.nan
            numbers.append(x[:, span.start])
        else:
            x[:, span] = _encodings(column)[[len(column.categories) - 1, -2, -1], : column.value_width]
            texts.append([column.categories[-1], "", "".join(column.categories) + "?"])
        if column.marks_gaps:
            x[:, span.stop] = [0, 1, 0]
    inputs = {"inputs": np.array(numbers, np.float32).T, "categories": np.array(texts, object).T}
    return {name: values for name, values in inputs.items() if values.size}, torch.from_numpy(x)


def _encodings(column: Column) -> np.ndarray:
    """Return the inputs for each category in turn, then for a gap, and last for an unknown category."""
    rows = np.eye(len(column.categories) + 2, len(column.categories) + column.marks_gaps, dtype=np.float32)
    rows[-2:, : len(column.categories)] = np.nan
    return rows
