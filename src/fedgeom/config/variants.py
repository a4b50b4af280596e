"""The two keys of a `[method.NAME]` table that are not settings: `variant_of` and `display_name`. `Study` reads them.

A variant is a method under another name, with settings of its own, so that one study can compare both.
"""

import re
from collections.abc import Mapping
from typing import Any

from fedgeom.config.run import check_method_table
from fedgeom.core.record import Record
from fedgeom.methods.registry import Registry
from fedgeom.utils.errors import InputError

NAMING_KEYS = ("variant_of", "display_name")


def texts_under(key: str, tables: Any) -> dict[str, str]:
    """Return one of the `NAMING_KEYS` from each of the `[method]` tables that has it, by the table's name."""
    tables = tables if isinstance(tables, Mapping) else {}
    texts = {name: table[key] for name, table in tables.items() if isinstance(table, Mapping) and key in table}
    for name, text in texts.items():
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"'method.{name}.{key}' is {text!r}: it should be a name.")
    return texts


def tables_for(name: str, tables: Any, bases: Mapping[str, str], registry: Registry) -> Any:
    """Return the `[method]` tables as they would be written for this method or variant alone.

    Args:
        name: An entry of `methods`.
        tables: The study's `[method]` tables.
        bases: The method behind each variant.
        registry: Knows the methods.
    """
    if not isinstance(tables, Mapping):
        return tables
    plain = {key: _settings_in(table) for key, table in tables.items()}
    for variant, base in bases.items():
        if variant in registry or not re.fullmatch(r"[a-z][a-z0-9_-]*", variant):
            raise InputError(
                f"A variant needs a new name of small letters, digits and hyphens, so '{variant}' cannot be one. "
                "For the name that reports show, set display_name."
            )
        if base in bases:
            raise InputError(f"'{variant}' cannot be a variant of the variant '{base}'. Name '{bases[base]}' instead.")
        check_method_table(registry, base, plain[variant], section=f"method.{variant}")
    methods = {key: table for key, table in plain.items() if key not in bases}
    return with_settings(methods, bases[name], plain[name], registry) if name in bases else methods


def with_settings(tables: Record, method: str, settings: Record, registry: Registry) -> Record:
    """Return the `[method]` tables with `settings` in the one that has the last word on this method."""
    host, add_ons = registry.parts(method)
    name = "+".join(part.name for part in (host, *add_ons))
    table = tables.get(name, {})
    return tables | {name: {**table, **settings} if isinstance(table, Mapping) else table}


def _settings_in(table: Any) -> Any:
    return {key: table[key] for key in table if key not in NAMING_KEYS} if isinstance(table, Mapping) else table
