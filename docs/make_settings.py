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

The keys of a [study file](simulation.md), which `--set` and Python's `settings` take too. At the top level are
`methods` (by default fedjoint), `seeds` (by default 0), `description`, `extends` and `[sweep]`.
A `[method.NAME]` table may also have [`variant_of` and `display_name`](simulation.md#variants-and-display-names).
`[federation]` is for [a coordinator](deployment.md), and `[policy]` for its sites.
`docs/make_settings.py` writes this page."""


def code(value: Any) -> str:
    return "" if value is None else f"`{json.dumps(to_jsonable_python(value, exclude_none=True))}`"


def describe(field: FieldInfo) -> tuple[str, str]:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    among = f"One of {', '.join(f'`{choice}`' for choice in choices)}. " if choices else ""
    return "" if field.is_required() else code(
        field.get_default(call_default_factory=True)
    ), f"{among}{field.description}"


def section(title: str, kind: type[Settings]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    for key, field in kind.model_fields.items():
        yield f"| `{key}` | {' | '.join(describe(field))} |"


def section_of_kinds(title: str, selector: str, kinds: Mapping[str, type[Settings]]) -> Iterator[str]:
    names = ", ".join(f"`{name}`" for name in kinds)
    yield f"\n## {title}\n\n`{selector}` is one of {names}. The first is the default."
    yield "\n| Key | For | Default | Meaning |\n|---|---|---|---|"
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
    *(line for name, part in PARTS.items() for line in section(f"method.{name}", part)),
    sep="\n",
)
