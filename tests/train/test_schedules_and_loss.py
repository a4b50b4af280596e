"""The learning rate's schedules, and the training loss that each round records."""

import pytest
import torch
from helpers import FROM_PIXELS, close, simulate

from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.losses import cross_entropy
from fedgeom.train.settings import TrainSettings


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [2, 2, 2, 2, 2]),
        ("cosine", [2, 1.710036, 1.01, 0.309964, 0.02]),
        ("exponential", [2, 0.632456, 0.2, 0.063246, 0.02]),
        ("step", [2, 2, 0.2, 0.02, 0.02]),
    ],
)
def test_worked_rates_at_each_quarter(schedule, rates):
    settings = TrainSettings(learning_rate=2, learning_rate_schedule=schedule)
    close([settings.scheduled(quarter / 4).learning_rate for quarter in range(5)], rates)


@pytest.mark.parametrize(
    ("method", "settings", "rates"),
    [
        ("fednoro", {"train.rounds": 8}, [1] * 4 + [0.1] * 2 + [0.01] * 2),
        ("fedrg", FROM_PIXELS | {"train.rounds": 8, "pixels.pretrain": 0.5}, [1, 1, 0.1, 0.01] * 2),
    ],
)
def test_a_methods_stages_share_one_schedule_and_stage_one_has_its_own(method, settings, rates, monkeypatch):
    seen, optimizer = {}, Rounds.optimizer

    def watched(self, visit):
        seen[self.name, visit.number] = optimizer(self, visit)
        return seen[self.name, visit.number]

    monkeypatch.setattr(Rounds, "optimizer", watched)
    simulate(method, settings | {"train.learning_rate_schedule": "step"})
    close([100 * each.learning_rate for each in seen.values()], rates)


def test_the_tuned_path_follows_the_schedule():
    settings = FROM_PIXELS | {"pixels.device": "cpu", "train.learning_rate_schedule": "exponential"}
    plain, tuned = (simulate("fedavg", settings | {"pixels.tuned": on}).model for on in (False, True))
    close(tuned["classifier.weight"], plain["classifier.weight"])


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_with_one_batch_a_site_the_loss_is_that_of_the_model_which_was_sent(model, stack):
    done = simulate("fedavg", {"train.batch_size": 10_000, "train.rounds": 2, "model.name": model}, stack=stack)
    network, sites = done.stages[1].task.network, done.ledger.sites
    views = [done.engine.visit(site, "train", versions).samples for site, versions in sites.items()]
    losses = [cross_entropy(network.logits(done.models[0], rows.x), rows.y).mean() for rows in views]
    close(done.ledger.rounds[1]["loss"], torch.stack(losses).mean())
    assert all(response.reply.keys() == {"weights", "share"} for _, response in done.messages("train"))
