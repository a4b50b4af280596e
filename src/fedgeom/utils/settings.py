"""Frozen, checked settings, with errors that name the key as the user wrote it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedgeom.utils.errors import InputError, unknown

_LARGEST = 1e38  # About the most that single precision holds.
Count = Annotated[int, Field(ge=1, le=10**9)]
Positive = Annotated[float, Field(gt=0, le=_LARGEST)]
NonNegative = Annotated[float, Field(ge=0, le=_LARGEST)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """The base of every table of settings. It is frozen, converts no types, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,  # Only the settings in use pay for building a validator.
    )

    def described(self, defaults: bool = True) -> dict[str, Any]:
        """Return the settings that take effect, with or without those at their defaults."""
        return self.model_dump(exclude_defaults=not defaults)


S = TypeVar("S", bound=Settings)


def require_known(table: Any, known: Iterable[str], section: str) -> None:
    """Raise an `InputError` unless `table` is a mapping with only `known` keys. `section` is the table's name."""
    if not isinstance(table, Mapping):
        raise InputError(f"'{section}' must be a table of settings, not {table!r}.")
    keys = set(known)
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys, prefix=f"{section}." if section else "")


def parse(kind: type[S], table: Any, section: str) -> S:
    """Check the table `section` of a study file, and return it as settings of this `kind`."""
    require_known(table, kind.model_fields, section)
    try:
        return kind.model_validate(dict(table))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(filter(None, [section, *(part for part in fault["loc"] if isinstance(part, str))]))
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
        found = f" is {fault['input']!r}" if fault["loc"] and fault["type"] != "missing" else ""
        raise InputError(f"'{key}'{found}: {reason}.") from None


def parse_choice(kinds: Mapping[str, type[S]], table: Any, section: str, selector: str = "kind") -> S:
    """Check a table whose `selector` key says which of `kinds` it is, and return it as that kind.

    The first kind is the default. Keys of the other kinds are checked but unused, so that one table can serve a sweep
    over kinds.
    """
    require_known(table, (key for kind in kinds.values() for key in kind.model_fields), section)
    name = str(table.get(selector, next(iter(kinds))))
    if name not in kinds:
        raise unknown(f"{section}.{selector}", name, kinds)
    for key in table.keys() - kinds[name].model_fields.keys():
        parse(
            next(kind for kind in kinds.values() if key in kind.model_fields),
            {selector: name, key: table[key]},
            section,
        )
    applicable = {key: value for key, value in table.items() if key in kinds[name].model_fields}
    return parse(kinds[name], {**applicable, selector: name}, section)
