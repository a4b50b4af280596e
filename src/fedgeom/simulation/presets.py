"""The study files that come with fedgeom, and opening a study that is or extends one of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgeom.config.run import SECTIONS
from fedgeom.config.study import Study
from fedgeom.core.record import leaves
from fedgeom.utils.errors import InputError, unknown

_FOLDER = Path(__file__).with_name("preset_files")


def preset_names() -> list[str]:
    """Return the names of all presets in alphabetical order."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def preset_file(name: str) -> Path:
    """Return the file of a preset. An unknown name raises an `InputError` that suggests the nearest."""
    if name not in (names := preset_names()):
        raise InputError(f"{unknown('study file or preset', name, names, listed=False)} See `fedgeom presets`.")
    return _FOLDER / f"{name}.toml"


def open_study(source: Path | Mapping[str, Any]) -> Study:
    """Return the study in a file, a preset or a dictionary of tables. A bare name that is no file is a preset's."""
    if isinstance(source, Mapping):
        return _extend(Study(dict(source), Path()))
    if not source.is_file() and not source.suffix and source.parent == Path():
        return Study(open_study(preset_file(source.name)).tables, Path())
    return _extend(Study.read(source))


def _extend(study: Study) -> Study:
    """Merge in the preset that the study `extends`, whose keys give way to the study's as they would to `--set`."""
    tables = study.tables
    if "extends" not in tables:
        return study
    base = open_study(preset_file(str(tables["extends"])))
    replaced = {name: value for name, value in tables.items() if name not in SECTIONS and name != "extends"}
    merged = Study(base.tables | replaced, study.folder)
    for path, value in leaves({name: table for name, table in tables.items() if name in SECTIONS}):
        merged = merged.with_value(list(path), value)
    return Study(merged.tables | replaced, study.folder)
