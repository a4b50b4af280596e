"""Every method goes through the shared tests, on embeddings and from pixels. A new one joins by being listed."""

from pathlib import Path

import pytest
from helpers import TINY_NETWORK, same, simulate

from fedgeom.methods.registry import FAMILIES, PARTS
from fedgeom.testing import MethodTests

ON_CLIP = [part.name for part in FAMILIES["CLIP"]]
HIDDEN = {"model.name": "mlp", "model.hidden": 16}
SETTINGS = {
    "fedproto": HIDDEN,
    "fedcni": HIDDEN,
    "fedrom": HIDDEN,
    "fedclean": {"method.fedclean.private_epochs": 6},
    "fedgen": {
        "method.fedgen.generator_steps": 3,
        "method.fedgen.generated_weight": 1,
        "method.fedgen.teacher_weight": 0.2,
    },
    "fedlsr": {"train.learning_rate": 0.3},
    "ggeur-local": {"method.ggeur-local.min_class_rows": 5},
}
"""What a method needs to act, or to learn in ten short rounds."""
VARIANTS = {
    "fedavg, mlp": HIDDEN | {"train.optimizer": "adam", "train.learning_rate": 0.01, "train.epochs": 2},
    "fedavg, isolated": {"train.restart": False, "train.weighting": "uniform", "train.fraction": 0.75},
    "fedrg, by visit": {"method.fedrg.schedule": "visit", "method.fedrg.shared_transition": True},
    "fedrg+ggeur": {"method.ggeur.prototypes": True, "method.ggeur.coverage": 0.8},
    "fedjoint+ggeur+ccvr": {"method.ggeur.anchor": "global"},
    "fedproto, alone": HIDDEN | {"method.fedproto.share_weights": False},
    f"{Path(__file__).parents[2]}/examples/own_method.py:Cautious": {},
}
PIXEL_VARIANTS = {
    "sce, policies": {
        "model.name": TINY_NETWORK.replace("batchnorm", "dropout"),
        "pixels.pretrain": 0.1,
        "train.epochs": 3,
        "model.local": ["backbone.1.weight"],
        "model.frozen": ["backbone.0.*"],
    },
    "fedrg, by visit": {"method.fedrg.schedule": "visit", "method.fedrg.mask": "random"},
}
IN_FULL_FROM_PIXELS = {"fedavg", "sce", "fedrg", "fedjoint", "ggeur-local"}
ON_THE_FAST_PATH = "test_sites_that_train_together_give_what_they_give_one_by_one"
SAME_ON_EMBEDDINGS = (
    "test_test_data_changes_nothing_in_training",
    "test_a_site_step_gives_the_same_reply_and_memory_in_a_fresh_process",
    "test_no_message_grows_with_a_site",
)
"""For the other methods these would run the same code again, and the suite must stay short."""


def add(case, settings, from_pixels=False):
    if from_pixels:
        settings = {key: value for key, value in settings.items() if key not in HIDDEN or value != HIDDEN[key]}
    name = f"Test {Path(case).name.replace('.py:', ' ')}{' from pixels' * from_pixels}"
    attributes = {"method": case.split(",")[0], "settings": settings, "from_pixels": from_pixels}
    if from_pixels and case.split(",")[0] not in IN_FULL_FROM_PIXELS:
        attributes |= dict.fromkeys(SAME_ON_EMBEDDINGS) | {"pytestmark": pytest.mark.slow}
    if from_pixels and case == "fedjoint":  # Its temperatures are steps, and Stage I's rounding can tip a near tie.
        without = attributes | {"settings": {"pixels.pretrain": 0}}
        only = {test: None for test in vars(MethodTests) if test.startswith("test_") and test != ON_THE_FAST_PATH}
        globals()[f"{name}, without Stage I"] = type(name, (MethodTests,), without | only)
        attributes[ON_THE_FAST_PATH] = None
    globals()[name] = type(name, (MethodTests,), attributes)


for name, part in PARTS.items():
    if name not in ON_CLIP:
        add(name, SETTINGS.get(name, {}))
    if part.from_pixels:
        add(name, SETTINGS.get(name, {}), from_pixels=True)
for case, settings in VARIANTS.items():
    add(case, settings)
for case, settings in PIXEL_VARIANTS.items():
    add(case, settings, from_pixels=True)


class OnRandomClip(MethodTests):
    least_accuracy = 0

    @pytest.fixture(autouse=True)
    def _with_its_encoder(self, clip):
        type(self).settings = {"encoder.name": str(clip), "train.rounds": 4, "train.learning_rate": 0.003}


for name in ON_CLIP:
    globals()[f"Test {name}"] = type(f"Test {name}", (OnRandomClip,), {"method": name})


@pytest.mark.parametrize("method", ["fedavg", "fedjoint"])
def test_the_seed_changes_the_result(method):
    assert not same(simulate(method).model, simulate(method, {"seeds": [1]}, seed=1).model)
