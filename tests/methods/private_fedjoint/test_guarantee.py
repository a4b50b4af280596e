"""What the proof of privacy rests on: the accounts, each release's sensitivity, and its noise."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedgeom.core.random import Key
from fedgeom.core.record import is_finite, leaves, map_leaves
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Visit
from fedgeom.methods.private_fedjoint import mechanism as noise
from fedgeom.methods.private_fedjoint.descent import PrivateDescent
from fedgeom.methods.private_fedjoint.mechanism import RELEASES, Mechanism
from fedgeom.stats.gaussian_dp import GRID, delta_for, mu_for
from fedgeom.testing.toys import blobs
from fedgeom.testing.tracing import build, run_stages

SITES, CLASSES = 3, 4


def private_run(epsilon=3, secure_sums=True, rows=90):
    privacy = {"epsilon": epsilon, "secure_sums": secure_sums}
    return build({"data": {"train": blobs(rows, CLASSES)}, "split": {"sites": SITES}, "privacy": privacy})


@pytest.fixture(scope="module")
def visits():
    """Each stage, with what one site was given at its last exchange, and that site's rows before any view."""
    stages, samples = private_run()
    done, found = run_stages(stages, samples), []
    for stage in stages[:-1]:
        request, _ = done.messages(stage.name)[-1]
        given = done.engine.visit(request.site, stage.name, done.ledger.sites[request.site])
        found.append((stage, replace(given, message=request.message), samples[request.site]))
    return found


def exact_releases(stage, visit, monkeypatch):
    """The sums that a site step releases, before noise. What it computes from them gets one fixed noisy value."""
    exact = {}

    def record(self, name, value):
        exact[name] = value.double()
        return torch.ones(value.shape, dtype=torch.float64)

    monkeypatch.setattr(Mechanism, "release", record)
    return exact, stage.site_step(visit)


def neighbours(visit, raw, whitening, rng, scale_message):
    """Two visits with a forged message and perhaps a forged or missing handout, whose rows differ by one more."""

    def forged(record):
        def scrambled(leaf):
            values = torch.tensor(rng.normal(size=np.shape(leaf))) * scale_message
            return values.abs() if rng.random() < 0.7 else values

        return map_leaves(scrambled, record)

    x = torch.cat([raw.x, torch.tensor(rng.normal(size=(1, raw.x.shape[1]))).float()]) * 10 ** rng.uniform(-6, 6)
    y = torch.cat([raw.y, torch.tensor([rng.integers(CLASSES)])])
    message, handout = forged(visit.message), forged(visit.handouts.get(whitening.name, {}))
    is_forged_view = rng.random() < 0.3
    for rows in (slice(-1), slice(None)):
        samples = Samples(x[rows], y[rows], y[rows])
        if handout and is_forged_view:
            samples = replace(samples, x=torch.nn.functional.pad(samples.x, (0, 1), value=5.0))
        elif handout:
            samples = whitening.view(samples, handout, Key(0))
        yield Visit(samples, message, visit.memory, {}, Key(0))


def largest_moves(visits, monkeypatch, scales):
    rng, moves, whitening = np.random.default_rng(0), defaultdict(float), visits[1][0]
    for scale in scales:
        for stage, visit, raw in visits:
            smaller, larger = neighbours(visit, raw, whitening, rng, scale)
            (before, first), (after, second) = (exact_releases(stage, each, monkeypatch) for each in (smaller, larger))
            assert is_finite(before) and is_finite(after)
            # With equal noisy values, all else that is sent or kept must be equal: no row reaches it another way.
            torch.testing.assert_close(first.reply, second.reply, rtol=0, atol=0)
            torch.testing.assert_close(first.memory or {}, second.memory or {}, rtol=0, atol=0)
            for name in before:
                moves[name] = max(moves[name], float((after[name] - before[name]).norm()))
            if isinstance(stage, PrivateDescent):
                change = stage.audit(larger).p_wrong[:-1] - stage.audit(smaller).p_wrong
                moves["p_wrong"] = max(moves["p_wrong"], float(change.abs().max()))
    return moves


def test_one_row_moves_no_release_by_more_than_one_and_no_other_rows_score(visits, monkeypatch):
    moves = largest_moves(visits, monkeypatch, [0.1, 1, 10, 100] * 8)
    assert moves.pop("p_wrong") < 1e-6
    assert moves.keys() == RELEASES.keys()
    assert all(0.9 < move <= 1 + 1e-9 for move in moves.values()), moves


def test_huge_messages_leave_the_releases_finite_and_bounded(visits, monkeypatch):
    moves = largest_moves(visits, monkeypatch, [1e30, 1e150, 1e300, 1e308] * 4)
    assert max(moves.values()) <= 1 + 1e-9


def test_the_check_of_sensitivity_notices_a_posterior_built_on_exact_counts(visits, monkeypatch):
    def exact_counts(self, visit):
        return 1000 * visit.samples.y.bincount(minlength=CLASSES).double().diag() % 7

    monkeypatch.setattr(PrivateDescent, "_confusion", exact_counts)
    with pytest.raises(AssertionError):
        test_one_row_moves_no_release_by_more_than_one_and_no_other_rows_score(visits, monkeypatch)


@pytest.mark.parametrize(("epsilon", "secure_sums"), [(1, True), (3, False)])
def test_an_independent_accountant_finds_epsilon_in_the_noise_that_was_drawn(epsilon, secure_sums, monkeypatch):
    from dp_accounting import GaussianDpEvent
    from dp_accounting.pld import PLDAccountant

    drawn, names, release, with_noise = [], [], Mechanism.release, noise.with_noise
    monkeypatch.setattr(noise, "with_noise", lambda value, sigma: drawn.append(sigma) or with_noise(value, sigma))
    monkeypatch.setattr(Mechanism, "release", lambda self, name, x: names.append(name) or release(self, name, x))
    run_stages(*private_run(epsilon, secure_sums))

    accountant = PLDAccountant(value_discretization_interval=1e-3)
    for name, sigma in set(zip(names, drawn, strict=True)):
        # Labels and confusions shape the site's later replies, so other sites' noise cannot protect them.
        honest_sites = SITES - 1 if secure_sums and name not in ("labels", "confusion") else 1
        accountant.compose(GaussianDpEvent(sigma * math.sqrt(honest_sites)), names.count(name) // SITES)
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, abs=1e-3)


@pytest.mark.parametrize(
    ("split", "name", "expected"),
    [(False, "gradient", 5.036), (True, "gradient", 5.036 / 3), (True, "confusion", 11.354), (True, "labels", 9.833)],
)
def test_each_site_adds_its_share_of_the_noise(split, name, expected):
    drawn = Mechanism(mu_for(3, 1e-5), 10, split).release(name, torch.zeros(100_000))
    assert float(drawn.std()) == pytest.approx(expected, rel=0.02)


def test_two_runs_of_one_seed_differ_and_every_sum_is_on_the_grid():
    first, second = (run_stages(*private_run()) for _ in range(2))
    assert not torch.equal(first.model["classifier.weight"], second.model["classifier.weight"])
    for _, response in first.engine.log:
        for (name,), value in leaves(response.reply):
            if name in RELEASES and name != "confusion":  # That one is an average of values on the grid.
                assert torch.equal(value / GRID, (value / GRID).round()), name


def membership_advantage(epsilon, trials):
    """Plant a row on an axis of its own in half the trials, and guess from the first two replies whether it is there.

    Return the share of planted rows that were found, less e^ε times the share of false alarms. DP keeps it under δ.
    """
    stages, samples = private_run(epsilon, secure_sums=False)
    raw, rates = next(iter(samples.values())), []
    x = torch.cat([raw.x[:, :-1], torch.zeros(len(raw), 1)], 1)
    planted = torch.cat([x, torch.eye(x.shape[1])[-1:]])
    for rows in (planted, x):
        labels = torch.zeros(len(rows), dtype=torch.int64)
        visit = Visit(Samples(rows, labels, labels), {"mean": torch.zeros(x.shape[1])}, {}, {}, Key(0))
        scores = [
            0.01 * (first["rows"] - len(x)) + 0.02 * first["mean"][-1] + 0.07 * second["moments"][-1, -1]
            for first, second in ((stage.site_step(visit).reply for stage in stages[:2]) for _ in range(trials))
        ]
        rates.append(float((torch.stack(scores) > 0.05).double().mean()))
    return rates[0] - math.exp(epsilon) * rates[1]


def test_a_membership_test_stays_within_epsilon_and_exceeds_it_without_noise(monkeypatch):
    assert delta_for(mu_for(0.5, 1e-5), 0.5) == pytest.approx(1e-5)
    assert membership_advantage(0.5, trials=600) < 1e-5
    monkeypatch.setattr(noise, "with_noise", lambda value, sigma: value.double())
    assert membership_advantage(0.5, trials=5) == 1
