"""A user's method that starts from a built-in one."""

import pytest
from helpers import same, simulate

import fedgeom
from fedgeom.extend import Rounds, built_in, with_slots

SHORT = {"train.rounds": 2, "train.batch_size": 16}


def derived(base, slots, **settings):
    class Derived(built_in(base)):
        name = "derived"

        def stages(self, task):
            return with_slots(super().stages(task), slots, **settings)

    return Derived


class Doubled(Rounds):
    def row_losses(self, logits, y):
        return 2 * super().row_losses(logits, y)


def test_super_leads_to_the_built_in_methods_slot():
    twice = simulate("sce", SHORT | {"method.sce.alpha": 0.2, "method.sce.beta": 2.0})
    assert same(simulate(derived("sce", Doubled), SHORT).model, twice.model)


@pytest.mark.parametrize("base", ["fedavg", "scaffold", "fedrg", "fednoro"])
def test_slots_that_change_nothing_leave_the_method_as_it_is(base):
    shares = []

    class Listening(Rounds):
        def share(self, visit, trained):
            shares.append(super().share(visit, trained))
            return shares[-1]

    assert same(simulate(derived(base, Listening), SHORT).model, simulate(base, SHORT).model)
    assert len(shares) == 2 * 4


@pytest.mark.parametrize(
    ("base", "slots", "settings", "message"),
    [
        ("fedavh", Doubled, {}, "fedavg"),
        ("fed3r", Doubled, {}, "no rounds of local training"),
        ("fedlsr", Doubled, {}, "never calls `row_losses`"),
        ("sce", Doubled, {"settings": 1}, "has a 'settings' already"),
        ("sce", type("Built", (Rounds,), {"__init__": lambda self: None}), {}, "no __init__"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(base, slots, settings, message):
    with pytest.raises(fedgeom.InputError, match=message):
        simulate(derived(base, slots, **settings))
