"""A study's data, read and checked once, before any seed splits or corrupts it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.core.errors import InputError, listing
from fedgeom.data.dataset import Dataset, Wanted, concatenate, read
from fedgeom.data.names import in_natural_order
from fedgeom.data.splits import ByColumn
from fedgeom.lazy import np
from fedgeom.study.settings import DataSettings, RunSettings


@dataclass(frozen=True)
class Corpus:
    train: Dataset
    """Every site's rows. Its text has `site` if the sites are real or come from a column."""
    held_out: Mapping[str, Dataset]
    classes: tuple[str, ...]
    digests: Mapping[str, str]
    warnings: Sequence[str]

    @cached_property
    def groups(self) -> np.ndarray:
        return self.train.row_hashes()

    def class_numbers(self, role: str) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers[name] for name in self.train.text[role]], np.int64)


def site_column(run: RunSettings) -> str | None:
    if isinstance(run.split, ByColumn):
        return run.split.column or run.data.domain_column
    return run.data.site_column


def load_corpus(data: DataSettings, site_column: str | None) -> Corpus:
    parts = _training_parts(data, site_column)
    held_out = _held_out(data, site_column)
    first, *others = [*parts.values(), *held_out.values()]
    for other in others:
        if other.x.shape[1] != first.x.shape[1]:
            raise InputError(
                f"Embeddings have width {other.x.shape[1]} in {other.origin}, but {first.x.shape[1]} in "
                f"{first.origin}. Make them all with the same encoder."
            )
    train = concatenate(list(parts.values()))
    classes = in_natural_order([*train.text["label"], *train.text.get("truth", ())])
    if len(set(train.text["label"])) < 2:
        raise InputError(
            f"{train.origin} has only one class, '{train.text['label'][0]}', and a classifier needs at least "
            "two. Check the label column, or add data."
        )
    digests = {name: own.digest() for name, own in {**parts, **held_out}.items()}
    warnings = [*_row_warnings(parts, held_out), *_class_warnings(classes, held_out)]
    return Corpus(train, held_out, tuple(classes), digests, warnings)


def _training_parts(data: DataSettings, site_column: str | None) -> dict[str, Dataset]:
    wanted = {"label": Wanted([data.label_column], "--label-column or data.label_column")}
    if data.truth_column is not None:
        wanted["truth"] = Wanted([data.truth_column], "data.truth_column")
    if site_column is not None:
        wanted["site"] = Wanted([site_column], "--site-column" if data.sites else "split.column")
    if data.sites is None or site_column is not None:
        source = data.train if data.sites is None else next(iter(data.sites.values()))
        return {"train": read(source, "The training data", wanted, data.train_rows)}

    parts = {}
    for name, source in data.sites.items():
        own = read(source, f"Site '{name}'", wanted, data.train_rows)
        text = {**own.text, "site": np.full(len(own), name, object)}
        skipped = [row._replace(site=name) for row in own.skipped]
        parts[f"sites.{name}"] = replace(own, text=text, skipped=skipped)
    return {key: parts[key] for key in in_natural_order(parts)}


def _held_out(data: DataSettings, site_column: str | None) -> dict[str, Dataset]:
    wanted = {
        "label": Wanted([name for name in (data.truth_column, data.label_column, "label") if name], ""),
        "domain": Wanted([name for name in (data.domain_column, site_column) if name], "", required=False),
    }
    return {
        role: read(source, f"The {role} data", wanted, getattr(data, f"{role}_rows"))
        for role in ("test", "validation")
        if (source := getattr(data, role)) is not None
    }


def _row_warnings(parts: Mapping[str, Dataset], held_out: Mapping[str, Dataset]) -> list[str]:
    warnings = []
    for data in (*parts.values(), *held_out.values()):
        if data.skipped:
            first = data.skipped[0]
            warnings.append(
                f"{data.origin}: {len(data.skipped):,} skipped, such as '{first.id}', because {first.reason}."
            )
    for data in parts.values():
        sites = data.text.get("site", [""] * len(data))
        if repeats := len(data) - len(set(zip(sites, data.text["id"], strict=True))):
            warnings.append(
                f"{data.origin}: {repeats:,} rows repeat an id, so the audit cannot tell them apart."
            )
    return warnings


def _class_warnings(classes: Sequence[str], held_out: Mapping[str, Dataset]) -> list[str]:
    warnings = []
    for data in held_out.values():
        if unseen := in_natural_order(set(data.text["label"]) - set(classes)):
            warnings.append(
                f"{data.origin}: no site trains on {listing(unseen)}, so those rows count as wrong."
            )
    return warnings
