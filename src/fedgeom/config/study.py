"""A study: the tables of a file and any overrides, expanded into one run for each method, seed and swept value.

`fit` builds a study of one run from its arguments, and `run` reads one from a file.
"""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedgeom.config.data import SOURCES
from fedgeom.config.run import SECTIONS, RunSettings, dotted, resolve
from fedgeom.config.tuning import TuningSettings
from fedgeom.config.variants import NAMING_KEYS, tables_for, texts_under, with_settings
from fedgeom.core.record import Record
from fedgeom.methods.registry import Registry, load_part
from fedgeom.models.architectures import located
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.settings import parse, require_known

DEFAULT_METHOD = "fedjoint"
_MOST_RUNS = 100_000
_STUDY_KEYS = ("description", "extends", "methods", "seeds", "sweep", "tuning", "published")
_LISTS = (
    "methods",
    "seeds",
    "data.feature_columns",
    "data.ignore_columns",
    "data.corrections",
    "model.local",
    "model.frozen",
    "policy.allow",
    "policy.refuse",
    "tuning.factors",
)


@dataclass(frozen=True)
class Study:
    """A description of one or more runs. `runs` checks it, and returns the settings of each."""

    tables: Record
    """The content of a study file, not yet checked."""
    folder: Path
    """Where relative paths start."""

    @classmethod
    def read(cls, path: Path) -> "Study":
        """Read a TOML file. `simulation.presets.open_study` also knows presets."""
        try:
            text = path.read_text(json.detect_encoding(path.read_bytes()))  # Notepad may save UTF-16, or add a BOM.
            tables = tomllib.loads(text)
        except OSError as error:
            raise InputError(f"The study file {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            hint = ' Write Windows paths with "/", or between single quotes.' if "\\" in text else ""
            raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
        return cls(tables, path.parent)

    def with_overrides(self, overrides: Mapping[str, Any]) -> "Study":
        """Return a copy with these dotted keys set, as `--set` does.

        Setting a swept key fixes its value. A relative path given here starts at the working folder.
        """
        study = self
        for key, value in overrides.items():
            path = _path(key)
            if path[0] == "sweep" and len(path) > 1:
                path = ["sweep", ".".join(path[1:])]
            if path[0] == "data" and path[1:2] and path[1] in (*SOURCES, "folder") and isinstance(value, str | Path):
                value = Path(value).expanduser().absolute()
            if path == ["split", "path"] and isinstance(value, str | Path):
                value = Path(value).expanduser().absolute()
            if path == ["data", "corrections"] and isinstance(value, list):
                value = [Path(file).expanduser().absolute() if isinstance(file, str | Path) else file for file in value]
            if path == ["encoder", "name"] and isinstance(value, str | Path) and Path(value).is_dir():
                value = Path(value).absolute()
            if path == ["methods"] and isinstance(value, list | tuple | str):
                value = [_from_here(method) for method in _distinct("methods", value)]
            if path[0] == "method" and path[2:] == ["variant_of"]:
                value = _from_here(value)
            if path == ["model", "name"]:
                value = located(value, Path())
            study = study.with_value(path, value)
        return study

    def with_value(self, path: list[str], value: Any) -> "Study":
        """Return a copy with the key at `path` set to `value`, and no longer swept."""
        sweep = {key: values for key, values in self.sweep.items() if _path(key) != path}
        return Study(_with_value(self.tables | {"sweep": sweep}, path, value), self.folder)

    @property
    def sweep(self) -> dict[str, list[Any]]:
        """The distinct values of each swept key, by its dotted name."""
        table = self.tables.get("sweep", {})
        if not isinstance(table, dict):
            raise InputError("'sweep' must be a table, such as [sweep] with \"noise.rate\" = [0.2, 0.4].")
        return {key: _distinct(f"sweep.{key}", values) for key, values in dotted(table).items()}

    @cached_property
    def _methods(self) -> list[list[Any]]:
        """Each method's host and add-ons: by name, or as a class where it comes from the user's code."""
        methods = _distinct("methods", self.tables.get("methods", DEFAULT_METHOD))
        if not all(isinstance(method, str | type) for method in methods):
            raise InputError(f"'methods' is {methods!r}: it should be a list of names.")
        return [*map(self._loaded, methods)]

    @cached_property
    def _variants(self) -> dict[str, list[Any]]:
        """The same for the method behind each variant, by the variant's name."""
        return {name: self._loaded(base) for name, base in texts_under("variant_of", self.tables.get("method")).items()}

    @cached_property
    def _bases(self) -> dict[str, str]:
        return {variant: _joined(parts) for variant, parts in self._variants.items()}

    @cached_property
    def _tuning(self) -> TuningSettings:
        tuning = parse(TuningSettings, self.tables.get("tuning", {"enabled": False}), "tuning")
        tuning.check(self.registry, self._bases)
        return tuning

    def _loaded(self, method: Any) -> list[Any]:
        return [
            part if isinstance(part, str) and ":" not in part else load_part(located(part, self.folder))
            for part in _parts(method)
        ]

    @cached_property
    def registry(self) -> Registry:
        """The methods that this study can name, which include those from the user's code."""
        named = (*self._methods, *self._variants.values())
        return Registry(part for parts in named for part in parts if isinstance(part, type))

    def knows(self, name: str) -> bool:
        """Return whether `run` can make settings for this method or variant."""
        return name in self._variants or all(part in self.registry for part in name.split("+"))

    @property
    def display_names(self) -> dict[str, str]:
        """The names that reports show in place of those in `methods`, where the study gives any."""
        return texts_under("display_name", self.tables.get("method"))

    def axes(self) -> list[list[Any]]:
        """Return the lists whose product is the study: each swept key's values, then the seeds, then the methods."""
        require_known(self.tables, (*_STUDY_KEYS, *SECTIONS), "")
        if "extends" in self.tables:
            raise InputError("'extends' belongs in a study file. To start from a preset, give its name as the study.")
        methods = _distinct("methods", [*map(_joined, self._methods)])
        shown = [self.display_names.get(name, name) for name in dict.fromkeys([*methods, *self.display_names])]
        if repeated := [name for name in shown if shown.count(name) > 1]:
            raise InputError(f"Two methods would be shown as '{repeated[0]}'. Give each its own display_name.")
        seeds = _distinct("seeds", self.tables.get("seeds", 0))
        if not all(type(seed) is int and seed >= 0 for seed in seeds):
            raise InputError(f"'seeds' is {seeds!r}: it should be a list of whole numbers, from 0 up.")
        return [*self.sweep.values(), seeds, methods]

    def runs(self) -> list[RunSettings]:
        """Check the study, and return the settings of every run. A fault raises an `InputError` that names its key."""
        axes = self.axes()
        if (count := math.prod(map(len, axes))) > _MOST_RUNS:
            raise InputError(f"The study has {count:,} runs, and the limit is {_MOST_RUNS:,}. Sweep less.")
        keys = list(self.sweep)
        return [
            self.run(method, seed, dict(zip(keys, values, strict=True)))
            for *values, seed, method in itertools.product(*axes)
        ]

    def run(self, name: str, seed: int, swept: Record, choice: Record | None = None) -> RunSettings:
        """Return the settings of one run of a method or variant. Only the first seed prepares the papers' figures.

        `choice` is a point of the run's tuning grid, which has the last word.
        """
        tables = self.tables
        for key, value in swept.items():
            require_known({_path(key)[0]: value}, SECTIONS, "sweep")
            if _path(key)[-1] in NAMING_KEYS:
                raise InputError(f"'{key}' cannot be swept. List a variant for each value in 'methods'.")
            tables = _with_value(tables, _path(key), value)
        method = self._bases.get(name, name)
        methods = tables_for(name, tables.get("method", {}), self._bases, self.registry)
        methods = with_settings(methods, method, choice, self.registry) if choice else methods
        run = resolve(tables | {"method": methods}, self.folder, self.registry, method, seed, swept)
        run = replace(run, variant=name if name in self._bases else None)
        run = run if choice else replace(run, tuning=self._tuning.for_run(run))
        is_first = seed == _distinct("seeds", self.tables.get("seeds", 0))[0]
        return run if is_first else replace(run, report=run.report.model_copy(update={"papers": False}))

    def warnings(self, runs: Sequence[RunSettings]) -> list[str]:
        """Return a warning for each setting that is valid but has no effect on any of these runs."""
        described = [dotted(run.described()) for run in runs]
        sections = ("split", "noise", "model", "train", "pixels")
        given = [*dotted({name: self.tables.get(name, {}) for name in sections}), *self.sweep]
        unused = [
            key
            for key in dict.fromkeys(given)
            if _path(key)[0] in sections and not any(key in used for used in described)
        ]
        warnings = [f"No run uses {quote_names(unused)}: check the method, and the section's kind."] if unused else []
        if any(key.startswith("noise.") for key in unused) and "noise.kind" not in given:
            warnings.append('No label is made wrong, as noise.kind is not set. Add one, such as kind = "symmetric".')
        if self.tables.get("encoder", {}).get("name") and all(run.model.from_pixels for run in runs):
            warnings.append("No run uses the encoder: this model learns from the pixels themselves.")
        warnings += dict.fromkeys(
            f"Sweeping '{key}' does nothing to {run.name}, whose own table sets it."
            for run, used in zip(runs, described, strict=True)
            for key, value in run.swept.items()
            if key.startswith("train.") and used.get(key, value) != value
        )
        if unlisted := [name for name in self._variants if all(run.variant != name for run in runs)]:
            warnings.append(f"No run is of the variant {quote_names(unlisted)}. Add it to 'methods'.")
        if self._tuning.enabled and (idle := sorted(self._tuning.grid.keys() - {run.name for run in runs})):
            warnings.append(f"No run uses the tuning grid of {quote_names(idle)}. Name it as 'methods' does.")
        names = self.sweep.get("model.name", [self.tables.get("model", {}).get("name", "linear")])
        linear = {run.method for run in runs} - {run.method for run in runs if run.model.name == "mlp"}
        if "mlp" in names and linear:
            warnings.append(f"{quote_names(sorted(linear))} fits a linear head, whatever model.name says.")
        return warnings


def parse_assignments(assignments: Iterable[str]) -> Record:
    """Turn each `KEY=VALUE` of `--set` into an override. A value is TOML, or else a bare word or a list of them."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, such as train.rounds=50, not '{assignment}'.")
        is_list = key in _LISTS or key.startswith(("sweep.", "tuning.grid.")) or text.startswith("[")
        value = _value(text)
        if is_list and isinstance(value, str):
            value = [_value(item.strip()) for item in value.strip("[]").split(",")]
        overrides[key] = value
    return overrides


def _parts(method: Any) -> list[Any]:
    """Split a name such as `moon+ggeur` at its plus signs, except at one in a folder's name."""
    return re.split(r"\+(?![^:]*[/\\])", method) if isinstance(method, str) else [method]


def _joined(parts: Sequence[Any]) -> str:
    return "+".join(getattr(part, "name", part) for part in parts)


def _from_here(method: Any) -> Any:
    return "+".join(located(part, Path()) for part in _parts(method)) if isinstance(method, str) else method


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _path(key: str) -> list[str]:
    return [part.strip("\"'") for part in re.findall(r"\"[^\"]*\"|'[^']*'|[^.]+", key)] or [key]


def _with_value(table: Any, path: Sequence[str], value: Any, above: str = "") -> Record:
    if not isinstance(table, Mapping):
        raise InputError(f"'{above}' is a value, not a table, so it has no key '{path[0]}'.")
    key, *rest = path
    if rest:
        value = _with_value(table.get(key, {}), rest, value, f"{above}.{key}".lstrip("."))
    return {**table, key: value}


def _distinct(key: str, values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, list | tuple | range) else [values]
    if not listed:
        raise InputError(f"'{key}' is empty: give at least one value.")
    return [value for place, value in enumerate(listed) if value not in listed[:place]]
