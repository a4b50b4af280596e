"""The handshake before training: every site describes how it made its inputs, and the coordinator compares them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedgeom.core import schema
from fedgeom.core.record import Record
from fedgeom.data import columns
from fedgeom.models.encoders import Encoder
from fedgeom.pipeline.partition import Partition
from fedgeom.utils.errors import InputError, quote_names


def about(partition: Partition, rows: int) -> Record:
    """At a site, return its description. An encoder's folder goes by its last name, since a path may say too much."""
    encoder = partition.encoder
    if encoder and encoder.revision is None:
        encoder = replace(encoder, name=Path(encoder.name).name)
    shape = list(partition.without_layers().train.x.shape[1:])
    return {
        "rows": rows,
        "shape": shape,
        **schema.as_record(partition.features),
        "encoder": encoder and encoder.as_record(),
    }


def agree(descriptions: Mapping[str, Record], expected: Encoder | None, precision: str | None = None) -> Record:
    """At the coordinator, return each site's rows, or None, and the shape, features and encoder common to all.

    A site that differs from the `expected` encoder, or else from most other sites, is named in an `InputError`. So is
    one that differs from the coordinator's `precision`, which may be set even if the encoder is left to the sites.
    """
    for site, description in descriptions.items():
        if not (description.keys() >= {"shape", "features", "encoder"} and isinstance(description.get("rows", 0), int)):
            raise InputError(f"The site '{site}' sent an invalid handshake. Install fedgeom there again.")
    encoders = {
        site: each["encoder"] and Encoder.from_record(each["encoder"], f"The answer of '{site}'")
        for site, each in descriptions.items()
    }
    precisions = {site: each.precision or "float32" for site, each in encoders.items() if each}
    if precisions:
        _require_alike("encoder's precision", precisions, precision)
    _require_alike(
        "encoder", {site: _weights(each) for site, each in encoders.items()}, _weights(expected) if expected else None
    )
    _require_alike(
        "preprocessing",
        {site: _preprocessing(each) for site, each in encoders.items()},
        _preprocessing(expected) if expected else None,
    )
    inputs = _agreed_inputs(descriptions)
    # A site that works offline knows the encoder only as a folder. Its name on the hub serves the model better.
    encoder = expected or max(encoders.values(), key=lambda each: bool(each and each.revision))
    if encoder:  # Inner layers can be read only if every site has the same ones.
        widths = {each.widths for each in encoders.values() if each}
        encoder = replace(encoder, widths=widths.pop() if len(widths) == 1 else ())
    rows = {site: each.get("rows") for site, each in descriptions.items()}
    return {
        "rows": rows,
        **inputs,
        "encoder": encoder and encoder.as_record(),
    }


def _agreed_inputs(descriptions: Mapping[str, Record]) -> Record:
    """Return the shape of an input, and for tables the common schema and any `warnings` about their columns."""
    kinds = {site: "a table" if each["features"] else "images or embeddings" for site, each in descriptions.items()}
    _require_alike("kind of data", kinds)
    schemas = {}
    for site, description in descriptions.items():
        try:
            if found := schema.from_record(description):
                schemas[site] = found
        except (ValueError, TypeError):
            raise InputError(
                f"The site '{site}' sent an invalid list of columns. Install fedgeom there again."
            ) from None
    if not schemas:
        _require_alike("shape of input", {site: str(each["shape"]) for site, each in descriptions.items()})
        return {"shape": next(iter(descriptions.values()))["shape"], "features": None}
    common, warnings = columns.agree(schemas)
    return {"shape": [common.width], **schema.as_record(common), **({"warnings": warnings} if warnings else {})}


def _weights(encoder: Encoder | None) -> str:
    return f"the weights {encoder.digest[:12]} {encoder.options or ''}".strip() if encoder else "none that is known"


def _preprocessing(encoder: Encoder | None) -> str:
    return (
        ", ".join(f"{key} {value}" for key, value in encoder.preprocessing.model_dump().items()) if encoder else "none"
    )


def _require_alike(what: str, values: Mapping[str, str], coordinators: str | None = None) -> None:
    expected = coordinators or Counter(values.values()).most_common(1)[0][0]
    if odd := [site for site, value in values.items() if value != expected]:
        agreeing = "the coordinator" if coordinators else quote_names([site for site in values if site not in odd])
        lines = [f"{agreeing}: {expected[:500]}", *(f"'{site}': {values[site][:500]}" for site in odd)]
        raise InputError(f"The {what} must be the same everywhere, and differs at {quote_names(odd)}.", lines)
