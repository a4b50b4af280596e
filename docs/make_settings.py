"""Print docs/settings.md from the settings themselves: python docs/make_settings.py > docs/settings.md"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from fedgeom.config.data import DataSettings
from fedgeom.config.privacy import PrivacySettings
from fedgeom.config.report import ReportSettings
from fedgeom.config.tuning import TuningSettings
from fedgeom.data.synthetic.noise import NOISES
from fedgeom.data.synthetic.splits import SPLITS
from fedgeom.deployment.settings import FederationSettings, Policy
from fedgeom.methods.registry import PARTS
from fedgeom.models.architectures import ARCHITECTURES
from fedgeom.models.decision import DecisionSettings
from fedgeom.models.encoders import EncoderSettings
from fedgeom.simulation.published import Figures
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.utils.settings import Settings

INTRODUCTION = """# Settings

Each section below is a table of a [study file](simulation.md). For example, `rounds = 50` under `[train]` sets the
number of rounds. On the command line the same setting is `--set train.rounds=50`, and in Python it is
`settings={"train.rounds": 50}`. An unknown key is an error. Where the column Default is empty, the key is unset by
default, and its description says what happens then. The [glossary](glossary.md) explains the terms.

This page is generated from the code by `docs/make_settings.py`.

## Top-level keys

| Key | Default | Meaning |
|---|---|---|
| `methods` | `["fedjoint"]` | The methods to run. `fedgeom methods` lists their names. |
| `seeds` | `[0]` | Each method is run once with each of these random seeds. |
| `description` |  | A sentence for the top of the study's report. |
| `extends` |  | The name of a [preset to start from](simulation.md#starting-from-a-preset). |
| `sweep` |  | A table of setting = list of values. [Every combination is run](simulation.md#sweeps). |"""

PURPOSES = {
    "data": "Where the data is, and [how it is read](data.md).",
    "encoder": "The frozen, [pretrained network](encoders.md) that turns each input into an embedding.",
    "split": "How a simulation [divides the data among sites](simulation.md#splits).",
    "noise": "How a simulation [corrupts the sites' labels](simulation.md#noise).",
    "model": "What is trained: a head on embeddings or features, or a whole network [from pixels](pixels.md).",
    "train": "Local training and averaging. A `[method.NAME]` table may override any of these keys for one method.",
    "pixels": "These settings apply only when a network is trained [from pixels](pixels.md).",
    "tuning": "How a study [chooses each method's hyperparameters](simulation.md#tuning).",
    "published": "Each `[[published]]` table lists [a paper's figures](simulation.md#published-figures) to compare.",
    "privacy": "[Secure sums and differential privacy](privacy.md).",
    "decision": "How a model of [two classes](shipping.md#two-classes) turns its probability into a label.",
    "report": "Which [reports](output.md#reports) a run writes.",
    "federation": "The settings of the coordinator in a [deployment](deployment.md).",
    "policy": "The rules that a site in a deployment sets for itself. They [limit what it sends](privacy.md).",
}

METHODS = """
## Settings of a method

Each method has a table `[method.NAME]`. Besides the keys below, it may have any key of `[train]`, and the keys
[`variant_of` and `display_name`](simulation.md#variants-and-display-names)."""


def code(value: Any) -> str:
    return "" if value is None else f"`{json.dumps(to_jsonable_python(value, exclude_none=True))}`"


def describe(field: FieldInfo) -> tuple[str, str]:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    among = f"One of {', '.join(f'`{choice}`' for choice in choices)}. " if choices else ""
    return "" if field.is_required() else code(
        field.get_default(call_default_factory=True)
    ), f"{among}{field.description}"


def section(title: str, kind: type[Settings], purpose: str = "") -> Iterator[str]:
    yield f"\n## {title}\n\n{purpose or PURPOSES[title]}"
    yield "\n| Key | Default | Meaning |\n|---|---|---|" if kind.model_fields else "\nIt has no settings of its own."
    for key, field in kind.model_fields.items():
        yield f"| `{key}` | {' | '.join(describe(field))} |"


def section_of_kinds(title: str, selector: str, kinds: Mapping[str, type[Settings]]) -> Iterator[str]:
    names = ", ".join(f"`{name}`" for name in kinds)
    yield f"\n## {title}\n\n{PURPOSES[title]}\n\n`{selector}` is one of {names}. The first is the default."
    yield "\n| Key | Applies to | Default | Meaning |\n|---|---|---|---|"
    users: dict[tuple[str, str, str], list[str]] = {}
    for name, kind in kinds.items():
        for key, field in kind.model_fields.items():
            if key != selector:
                users.setdefault((key, *describe(field)), []).append(name)
    for (key, default, meaning), own in sorted(users.items()):
        yield f"| `{key}` | {', '.join(own)} | {default} | {meaning} |"


print(
    INTRODUCTION,
    *section("data", DataSettings),
    *section("encoder", EncoderSettings),
    *section_of_kinds("split", "kind", SPLITS),
    *section_of_kinds("noise", "kind", NOISES),
    *section_of_kinds("model", "name", ARCHITECTURES),
    *section("train", TrainSettings),
    *section("pixels", PixelSettings),
    *section("tuning", TuningSettings),
    *section("published", Figures),
    *section("privacy", PrivacySettings),
    *section("decision", DecisionSettings),
    *section("report", ReportSettings),
    *section("federation", FederationSettings),
    *section("policy", Policy),
    METHODS,
    *(line for name, part in PARTS.items() for line in section(f"method.{name}", part, part.summary)),
    sep="\n",
)
