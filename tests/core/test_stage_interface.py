"""The runner's promises, shown with sketches of methods that strain the stage interface."""

from dataclasses import replace

import pytest
import torch
from helpers import close, run_stages, samples_of, task_for

from fedgeom import DivergedError
from fedgeom.core.site import Site
from fedgeom.core.stage import Exchange, Outcome, Stage, Upload
from fedgeom.core.store import Store
from fedgeom.methods.stages.rounds import Rounds

# Two sites with the losses ½w² and 2(w − 1)², whose sum is least at 0.8. A row is (curvature, centre).
BOWLS = {"a": samples_of([[0.5, 0]], [0]), "b": samples_of([[2, 1]], [0])}
PLAIN = {"rounds": 40, "epochs": 10, "learning_rate": 0.1, "momentum": 0, "weight_decay": 0}


class Bowls(Rounds):
    def start(self, state, key):
        return {"weights": {"w": torch.zeros(())}}

    def loss(self, weights, carry, batch):
        curvature, centre = batch["x"][0]
        return curvature * (weights["w"] - centre) ** 2, carry


def test_a_learner_may_opt_out_of_stacking():
    class Branching(Bowls):
        fixed_shapes = False

        def loss(self, weights, carry, batch):
            assert batch["x"].sum().item() > 0
            return super().loss(weights, carry, batch)

    close(run_stages([Branching(task_for(BOWLS, 1, **PLAIN))], BOWLS, stack=True).model["w"], 0.604126)


def test_a_large_cohort_is_trained_in_several_stacks(monkeypatch):
    monkeypatch.setattr("fedgeom.methods.stages.rounds._STACK_BYTES", 1)
    close(run_stages([Bowls(task_for(BOWLS, 1, **PLAIN))], BOWLS, stack=True).model["w"], 0.604126)


SIZES = {name: samples_of(torch.ones(size, 1), [0] * size) for name, size in {"a": 1, "b": 5, "c": 3}.items()}


class Census(Stage):
    name = "census"
    uploads = {"each": Upload("each", ""), "sum": Upload("sum", ""), "max": Upload("max", "")}

    def plan(self, state, number, key):
        return Exchange(["c", "a", "b"]) if number == 0 else None

    def site_step(self, visit):
        rows = len(visit.samples)
        return Outcome({"each": rows, "sum": {"rows": torch.tensor(rows)}, "max": torch.tensor([rows, -rows])})

    def apply(self, state, number, replies):
        return replies


class Countdown(Stage):
    """Chooses its sites from earlier replies, tells each something else, and ends when the data say so."""

    name = "countdown"
    uploads = {"left": Upload("each", "")}

    def start(self, state, key):
        return {"left": state["census"]["each"]}

    def plan(self, state, number, key):
        left = {site: count for site, count in state[self.name]["left"].items() if count > 1}
        return Exchange(list(left), private={site: {"left": left[site]} for site in left}) if left else None

    def site_step(self, visit):
        visits = visit.memory.get(self.name, {"visits": 0})["visits"]
        return Outcome({"left": visit.message["left"] - 1}, {"visits": visits + 1})

    def apply(self, state, number, replies):
        return {"left": state[self.name]["left"] | replies["left"]}


def test_replies_combine_as_declared_in_site_order():
    done = run_stages([Census()], SIZES)
    assert list(done.state["census"]["each"].items()) == [("a", 1), ("b", 5), ("c", 3)]
    assert done.state["census"]["sum"]["rows"] == 9
    assert done.state["census"]["max"].tolist() == [5, -1]
    assert (done.ledger.bytes_up, done.ledger.bytes_down) == (3 * (8 + 8 + 16), 0)


def test_a_stage_may_choose_its_sites_and_its_length_from_replies():
    done = run_stages([Census(), Countdown()], SIZES)
    assert done.ledger.exchanges == 1 + 4
    assert [done.memory(site).get("countdown") for site in SIZES] == [None, {"visits": 4}, {"visits": 2}]


def test_a_repeated_request_is_applied_once(tmp_path):
    stages = [Census(), Countdown()]
    first, second, *_ = (r for r, _ in run_stages(stages, SIZES).messages("countdown") if r.site == "b")
    site = Site("b", SIZES["b"], stages, 0, Store(tmp_path))
    for request in (first, first, second, second):
        response = site.answer(request)
    assert site.store.checkout(response.versions)["countdown"] == {"visits": 2}


@pytest.mark.parametrize(("reply", "fault"), [({"secret": 1}, "do not list"), ({"sum": {1, 2}}, "set")])
def test_only_declared_tensors_and_json_leave_a_site(reply, fault):
    class Leaky(Census):
        def site_step(self, visit):
            return Outcome(reply)

    with pytest.raises(TypeError, match=fault):
        run_stages([Leaky()], SIZES)


def test_divergence_names_the_round_and_the_site():
    sites = {"a": BOWLS["a"], "steep": replace(BOWLS["b"], x=torch.tensor([[500.0, 1]]))}
    with pytest.raises(DivergedError, match="round 2 at site 'steep'"):
        run_stages([Bowls(task_for(sites, 1, **PLAIN))], sites)
