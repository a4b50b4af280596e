"""The study files that come with fedgeom."""

from pathlib import Path

from fedgeom.utils.errors import InputError, unknown

_FOLDER = Path(__file__).with_name("preset_files")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def preset_file(name: str) -> Path:
    if name not in (names := preset_names()):
        raise InputError(f"{unknown('study file or preset', name, names, listed=False)} See `fedgeom presets`.")
    return _FOLDER / f"{name}.toml"
