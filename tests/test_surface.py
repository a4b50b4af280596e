import importlib
import importlib.metadata
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from surface import PUBLIC, clusters, surface

import fedgeom
from fedgeom import extend

HERE = Path(__file__).parent


def test_the_public_surface_is_the_pinned_one():
    pinned, found = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert not pinned - found, "Programs rely on these. They must go on working."
    assert not found - pinned, "If these are to be public for good: python tests/surface.py > tests/surface.txt"


@pytest.mark.parametrize("module", PUBLIC)
def test_every_export_is_listed(module):
    assert set(importlib.import_module(module).__all__) == set(PUBLIC[module])


class Sizes(extend.Survey):
    name = "sizes"
    uploads = {way: extend.Upload(way, "the number of rows") for way in ("sum", "max", "each")}

    def question(self, state):
        return {"factor": 2}

    def site_step(self, visit):
        return extend.Outcome(dict.fromkeys(self.uploads, visit.message["factor"] * len(visit.samples)))

    def handout(self, state, site):
        return {"rows": state[self.name]["each"][site]}

    def view(self, samples, handout, key):
        return replace(samples, x=samples.x + key.normal(*samples.x.shape) / 10)

    def findings(self, state):
        return extend.Findings(details={"sizes": state[self.name]})


class JudgingRounds(extend.Rounds, extend.Judge):
    def start(self, state, key):
        return super().start(state, key) | {"server": {}}

    def optimizer(self, visit):
        return self.task.train.model_copy(update={"learning_rate": 0.1})

    def begin(self, visit):
        assert isinstance(visit.samples, extend.Samples)
        assert isinstance(self.task.network, extend.Network)
        assert (self.task.network.width, self.task.network.classes) == (8, 4)
        assert visit.message.keys() == {"weights"}
        assert visit.handouts["sizes"] == {"rows": 2 * len(visit.samples)}
        assert self.views.keys() == {"x"}
        return super().begin(visit)

    def loss(self, weights, carry, batch):
        assert batch.keys() == {"x", "y", "mask", "numbers"}
        return super().loss(weights, carry, batch)

    def end(self, visit, trained):
        reply, memory = super().end(visit, trained)
        assert reply.keys() == {"weights", "share"}
        return extend.Outcome(reply, memory)

    def brief(self, state):
        return {"threshold": 0.9}

    def audit(self, visit):
        logits = self.task.network.scores(visit.message["model"], visit.samples.x)
        p_wrong = 1 - torch.exp(-extend.cross_entropy(logits, visit.samples.y))
        return extend.Audit(p_wrong, p_wrong > visit.message["threshold"], logits.argmax(1), calibrated=False)


class Outsider(extend.Method):
    name = "outsider"

    def stages(self, task):
        return [Sizes(task), JudgingRounds(task)]


def test_the_keys_of_messages_replies_and_batches_are_as_released(tmp_path):
    sites, settings = {"north": clusters(40), "south": clusters(60)}, {"train.rounds": 2, "report.pages": False}
    run = fedgeom.fit(sites, method=Outsider, out=tmp_path, settings=settings, progress=False)
    assert run.summary["details"]["sizes"] == {"sum": 200, "max": 120, "each": {"north": 80, "south": 120}}
    assert len(run.audit("north")) == 40


def test_there_is_one_version():
    assert importlib.metadata.version("fedgeom") == fedgeom.__version__
    assert f"\nversion: {fedgeom.__version__}\n" in (HERE.parent / "CITATION.cff").read_text()
