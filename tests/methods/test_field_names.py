"""A method may give its fields any names, including those that the framework uses in its own records."""

import pytest
import torch

import fedgeom
from fedgeom.core.engine import Request
from fedgeom.engines.remote.validation import fault_in
from fedgeom.extend import Method, Outcome, Rounds, Survey, Upload
from fedgeom.methods.baselines.fedclean import FedClean
from fedgeom.methods.baselines.fedcorr import FedCorr
from fedgeom.testing.toys import blobs

NAMES = ("own", "own~", "weights", "unshared", "labels", "real_labels", "model")
SITES = {"north": blobs(60, 3), "south": blobs(60, 3, seed=1)}


def values(number):
    """One of each kind that the framework might mistake for weights."""
    stray = {"classifier.bias": torch.full((3,), 100.0 + number), "stray": torch.ones(2)}
    return {name: stray if place % 2 == 0 else torch.tensor(number) for place, name in enumerate(NAMES)}


class CountingRounds(Rounds):
    def keep(self, visit, trained):
        memory = self.memory(visit)
        visits = memory.get("visits", 0)
        torch.testing.assert_close(memory, values(visits) | {"visits": visits} if visits else {})
        return values(visits + 1) | {"visits": visits + 1}


class Keeps(Method):
    name = "keeps"

    def stages(self, task):
        return [CountingRounds(task)]


class Asking(Survey):
    name = "asking"
    uploads = dict.fromkeys(NAMES, Upload("sum", "anything"))

    def __init__(self, task, as_tensors):
        super().__init__(task)
        self.fields = dict.fromkeys(NAMES, torch.ones(5)) if as_tensors else values(1)

    def site_step(self, visit):
        return Outcome(self.fields, self.fields)

    def handout(self, state, site):
        return self.fields


class Asks(Method):
    name = "asks"
    as_tensors: bool = False

    def stages(self, task):
        return [Asking(task, self.as_tensors), Rounds(task)]


def models(method, folder, settings):
    settings = {"train.rounds": 3, "train.fraction": 1, "report.pages": False, **settings}
    run = fedgeom.fit(SITES, method=method, out=folder, settings=settings, progress=False)
    assert run.model.predict(SITES["north"]).shape == (60,)
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("weights.safetensors")}


@pytest.mark.parametrize("restart", [True, False])
@pytest.mark.parametrize(("method", "settings"), [(Keeps, {}), (Asks, {}), (Asks, {"method.asks.as_tensors": True})])
def test_field_names_change_nothing_in_the_model(method, settings, restart, tmp_path):
    common = {"train.restart": restart}
    assert models(method, tmp_path / "mine", common | settings) == models("fedavg", tmp_path / "plain", common)


@pytest.mark.parametrize("host", [FedCorr, FedClean])
def test_another_stage_may_keep_labels_beside_a_method_that_edits_them(host, tmp_path):
    class Extended(host):
        name = "extended"

        def stages(self, task):
            return [Asking(task, as_tensors=True), *super().stages(task)]

    assert models(Extended, tmp_path / "mine", {}) == models(host.name, tmp_path / "plain", {})


def test_a_site_keeps_its_personal_tensors_beside_a_field_of_their_name(tmp_path, monkeypatch):
    expected = models("solo", tmp_path / "plain", {})
    monkeypatch.setattr("fedgeom.methods.stages.alone.Alone.keep", CountingRounds.keep)
    assert models("solo", tmp_path / "mine", {}) == expected
    assert len(expected) == 3


def test_a_real_site_may_answer_weights_with_weights_of_another_shape_outside_rounds():
    request = Request("north", "asking", 0, {}, {"weights": torch.ones(2)}, {})
    assert fault_in({"reply": {"weights": torch.ones(5)}, "versions": {}}, request, Asking(None, True)) is None


def test_a_reported_field_that_would_replace_the_share_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Rounds, "report", lambda self, visit, trained: {"share": 1.0})
    with pytest.raises(TypeError, match="override `share`"):
        models("fedavg", tmp_path, {})
