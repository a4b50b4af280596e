"""Networks that learn from pixels, and the policy of each tensor."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FROM_PIXELS, TINY_NETWORK, close, same, simulate, swatches, take
from tiny_networks import with_batchnorm

import fedgeom
from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.models.architectures import parse_architecture
from fedgeom.models.network import Placement

STILL = FROM_PIXELS | {"pixels.flip": False, "pixels.shift": 0}


def network_of(name, classes=10, **settings):
    architecture = parse_architecture({"name": name, **settings}, Path())
    return architecture.build((architecture.size(), architecture.size(), 3), classes, Placement())


@pytest.mark.parametrize(
    ("name", "classes", "parameters", "width"),
    [("resnet18", 10, 11_173_962, 512), ("resnet34", 100, 21_328_292, 512), ("resnet-small", 10, 308_650, 128)],
)
def test_the_resnets_have_their_usual_sizes(name, classes, parameters, width):
    network = network_of(name, classes)
    assert sum(weight.numel() for weight in network.trained(network.initial_weights(Key(0))).values()) == parameters
    assert network.width == width


def test_a_round_of_one_site_is_ordinary_pytorch_training():
    """Five rows in batches of four, so each epoch's lone last row is skipped."""
    data = swatches(5, classes=2)
    settings = STILL | {"split": {"sites": 1}, "noise": {}, "train": {"rounds": 1, "epochs": 3, "batch_size": 4}}
    done = simulate("fedavg", settings, data)
    start = done.state["scaling"]["weights"]
    close(start["input.shift"], data["image"].mean((0, 1, 2)), 1e-4)
    close(start["input.scale"], data["image"].std((0, 1, 2)), 1e-4)

    layers = {"backbone": with_batchnorm(), "flat": torch.nn.Flatten(), "classifier": torch.nn.Linear(12, 2)}
    module = torch.nn.Sequential()
    for name, layer in layers.items():
        module.add_module(name, layer)
    module.load_state_dict(start, strict=False)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    x = ((torch.tensor(data["image"]) - start["input.shift"]) / start["input.scale"]).permute(0, 3, 1, 2)
    y, rng = torch.tensor(data["label"] == "bee").long(), Key(0, "train", 0, "site-0", "batches").rng()
    for _ in range(3):
        rows = rng.permutation(5)[:4]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
        optimizer.step()
    for name, weight in done.state["train"]["weights"].items():
        close(weight, module.state_dict()[name])
        assert not torch.equal(weight, start[name])


def test_running_statistics_are_averaged_by_rows_and_the_message_is_left_alone():
    done = simulate("fedavg", FROM_PIXELS | {"train.rounds": 1})
    visits = done.messages("train")
    assert all(
        torch.equal(request.message["weights"]["backbone.1.running_var"], torch.ones(8)) for request, _ in visits
    )
    means = [reply["weights"]["backbone.1.running_mean"] / reply["share"] for _, (reply, _) in visits]
    assert not torch.allclose(means[0], means[1])
    close(done.model["backbone.1.running_mean"], np.average(means, 0, [reply["share"] for _, (reply, _) in visits]))


def test_frozen_and_local_tensors_travel_in_no_round():
    policies = {"model.frozen": ["backbone.[01].*"], "model.local": ["backbone.4.*"], "pixels.pretrain": 0.5}
    done = simulate("sce", FROM_PIXELS | policies)
    start = done.state["scaling"]["weights"]
    for request, response in done.messages("pretrain") + done.messages("train"):
        sent = {name for name in (*request.message["weights"], *response.reply["weights"]) if "backbone" in name}
        assert sent == {"backbone.3.weight"}
    models = [done.memory(site)["closing"]["model"] for site in done.ledger.sites]
    for name in ("backbone.0.weight", "backbone.1.running_mean"):
        assert all(torch.equal(model[name], start[name]) for model in models)
    for name in ("backbone.4.weight", "backbone.4.running_mean"):
        assert len({model[name].numpy().tobytes() for model in [start, *models]}) == 5


def test_frozen_statistics_are_used_in_training_too():
    network = network_of(TINY_NETWORK, frozen=["batchnorm"])
    weights = network.initial_weights(Key(0)) | {"input.shift": torch.zeros(3), "input.scale": torch.ones(3)}
    images = torch.tensor(swatches(4)["image"])
    close(network.features(weights, images, training=True), network.scan(weights, images))


def test_with_local_tensors_each_site_gets_a_model_and_is_scored_on_its_own_domain(tmp_path):
    """The second site's camera swaps red and green, so one shared network cannot tell ants from bees."""

    def both(seed):
        plain = swatches(200, classes=2, seed=seed)
        return {
            "plain": take(plain, slice(120)),
            "swapped": take(plain, slice(120, None)) | {"image": plain["image"][120:, ..., [1, 0, 2]]},
        }

    tests = both(1)
    test = {name: np.concatenate([part[name] for part in tests.values()]) for name in ("image", "label")}
    test["domain"] = ["plain"] * 120 + ["swapped"] * 80
    settings = FROM_PIXELS | {"model.local": ["classifier.*", "batchnorm"], "train": {"rounds": 8, "batch_size": 16}}
    run = fedgeom.fit(both(0), test=test, method="fedavg", out=tmp_path, settings=settings)
    assert min(run.summary["test"]["domains"].values()) > 0.9
    assert "that of 'plain', the largest" in run.summary["warnings"][-1]
    for folder, right in (("sites/swapped/model", 1), ("model", 0)):
        model = fedgeom.load(tmp_path / folder, module=with_batchnorm)
        assert np.mean(model.predict(tests["swapped"]) == tests["swapped"]["label"]) == pytest.approx(right, abs=0.1)

    fedgeom.fit(both(0), method="fedavg", out=tmp_path, settings=FROM_PIXELS | {"train.rounds": 1}, overwrite=True)
    assert not (tmp_path / "sites").exists()


def test_a_module_from_python_starts_from_its_own_weights_and_is_left_alone(tmp_path):
    module = with_batchnorm()
    module[0].requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    options = {"image_size": 8, "method": "fedavg", "out": tmp_path, "settings": {"train.rounds": 2}}
    run = fedgeom.fit([swatches()], model=module, **options)
    assert same(dict(module.state_dict()), before)
    assert run.model.predict(swatches(7)).shape == (7,)
    assert torch.equal(run.model._classifier.weights["backbone.0.weight"], before["0.weight"])

    with pytest.raises(InputError, match=r"the content of model.module has changed"):
        fedgeom.fit([swatches()], model=with_batchnorm(), **options)
    with pytest.raises(InputError, match="holds only its weights"):
        fedgeom.load(tmp_path)
    with pytest.raises(InputError, match="do not fit this module"):
        fedgeom.load(tmp_path, module=torch.nn.Conv2d(3, 2, 8))


def test_a_file_of_code_may_import_its_neighbours_and_any_change_to_it_counts(tmp_path):
    (tmp_path / "blocks_of_mine.py").write_text("from torch.nn import Flatten, LazyLinear, Module")
    code = """
from blocks_of_mine import *
def bend(x): return x.relu()
class Net(Module):
    def __init__(self):
        super().__init__()
        self.layer = LazyLinear(5)
    def forward(self, x): return bend(self.layer(x.flatten(1)))
"""
    options = {"model": f"{tmp_path}/net.py:Net", "image_size": 8, "method": "fedavg", "settings": {"train.rounds": 1}}
    (tmp_path / "net.py").write_text(code)
    fedgeom.fit([swatches(40)], out=tmp_path / "out", **options)
    (tmp_path / "net.py").write_text(code.replace("relu", "tanh"))
    with pytest.raises(InputError, match=r"the content of model.module has changed"):
        fedgeom.fit([swatches(40)], out=tmp_path / "out", **options)


def test_a_scan_uses_nothing_that_a_module_kept_from_other_weights():
    class Keeping(torch.nn.Linear):
        kept = None

        def train(self, mode=True):
            self.kept = None if mode else self.kept
            return super().train(mode)

        def forward(self, x):
            self.kept = self.bias.clone() if self.kept is None else self.kept
            return self.kept.expand(len(x), -1)

    network, images = network_of(Keeping(1, 1)), torch.tensor(swatches(2)["image"])
    for bias in (1.0, 2.0):
        weights = {"backbone.bias": torch.tensor([bias]), "input.shift": torch.zeros(3), "input.scale": torch.ones(3)}
        close(network.scan(weights, images), bias)


def test_a_models_description_cannot_make_it_run_code(tmp_path):
    fedgeom.fit([swatches()], method="fedavg", out=tmp_path, settings=FROM_PIXELS | {"train.rounds": 1})
    (tmp_path / "trap.py").write_text("raise SystemExit")
    description = tmp_path / "model/model.json"
    trap = f'"{tmp_path}/trap.py:x", "source": "{tmp_path}/trap.py:x"'
    description.write_text(description.read_text().replace('"tiny_networks.py:with_batchnorm"', trap))
    with pytest.raises(InputError, match=r"damaged|holds only its weights"):
        fedgeom.load(tmp_path)


@pytest.mark.parametrize(("name", "size"), [("test_resnet", 16), ("test_vit", 32)])
def test_a_timm_model_trains_and_reloads(tmp_path, name, size):
    options = {"image_size": size, "method": "fedrg", "settings": {"train.rounds": 2}}
    run = fedgeom.fit([swatches(40)], test=swatches(20, seed=1), model=f"timm:{name}", out=tmp_path, **options)
    predicted = fedgeom.load(tmp_path).predict(swatches(20, seed=1))
    assert np.mean(predicted == swatches(20, seed=1)["label"]) == run.summary["test"]["accuracy"]


@pytest.mark.usefixtures("default_encoder")
def test_a_pretrained_timm_model_keeps_its_weights_and_normalisation_and_needs_no_stage_one(tmp_path):
    import timm

    settings = {"method.fedjoint.fine_tune": False}
    run = fedgeom.fit([swatches(80)], model="timm:resnet18.a1_in1k", image_size=32, out=tmp_path, settings=settings)
    weights = run.model._classifier.weights
    close(weights["input.shift"] / 255, [0.485, 0.456, 0.406])
    assert torch.equal(weights["backbone.conv1.weight"], timm.create_model("resnet18.a1_in1k", True).conv1.weight)
    assert run.summary["exchanges"] == 13


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "resnet81"}, "Did you mean 'resnet18'"),
        ({"model.name": "timm:resnet_18"}, "Unknown timm model 'resnet_18'. Did you mean 'resnet18'"),
        ({"model.name": "timm:resnet18.a1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"model.name": "missing.py:net"}, "missing.py does not exist"),
        ({"model.name": TINY_NETWORK + "s"}, "Did you mean 'with_batchnorm'"),
        ({"model.name": lambda: "text"}, "should be a torch.nn.Module"),
        ({"model.name": torch.nn.Linear(5, 5)}, "cannot take RGB images of 8 by 8"),
        ({"model.local": ["bn*"]}, r"'bn\*' in model.local matches no tensor. They are 'backbone.0.weight'"),
        ({"model.local": ["batchnorm"], "model.frozen": ["backbone.*"]}, "both local and frozen"),
        ({"model.frozen": ["*"]}, "nothing to train"),
        ({"model.local": ["batchnorm"], "methods": ["fedjoint"]}, "the same features at every site"),
        ({"methods": ["ggeur"]}, "cannot train a network from pixels"),
        ({"methods": ["fedrg"], "train.restart": False}, "Stage I trains one shared network"),
        ({"model.image_size": 2048, "data.sites": {"a": swatches(700)}}, "Lower model.image_size"),
        ({"data.sites": {"a": (np.eye(4), list("abab"))}}, "learns from pixels, and Site 'a' holds no images"),
        ({"train.batch_size": 1}, "Raise train.batch_size"),
        ({"pixels.device": "cuda:99"}, "pixels.device is 'cuda:99'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fedgeom.fit([swatches(8)], method="fedavg", out=tmp_path / "out", settings=FROM_PIXELS | settings)
    assert not (tmp_path / "out").exists()
