"""The settings of one run, checked without touching the data or importing PyTorch. A `Study` makes them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgeom.config.data import DataSettings, parse_data
from fedgeom.config.privacy import PrivacySettings
from fedgeom.config.report import ReportSettings
from fedgeom.core.record import Record, leaves
from fedgeom.data.synthetic.noise import NOISES, Noise
from fedgeom.data.synthetic.splits import SPLITS, ByColumn, FromFile, Split
from fedgeom.methods.base import Part
from fedgeom.methods.recipe import Recipe
from fedgeom.methods.registry import Registry
from fedgeom.models.architectures import ImageArchitecture, parse_architecture
from fedgeom.models.decision import DecisionSettings
from fedgeom.models.encoder_files import is_hub_name
from fedgeom.models.encoders import EncoderSettings
from fedgeom.models.heads import Head
from fedgeom.models.network import Architecture
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import S, Settings, parse, parse_choice, require_known

SECTIONS = ("data", "encoder", "split", "noise", "model", "train", "pixels", "method", "privacy", "decision", "report")
MACHINE_KEYS = ("reuse", "device", "tuned", "compile")
"""The keys of `[pixels]` that each machine sets for itself. They are not part of a run's identity."""


@dataclass(frozen=True)
class RunSettings:
    """Everything that one run is made from, with one field for each section of a study file."""

    method: str
    seed: int
    swept: Record
    """The values that the study's sweep gave this run, by dotted key."""
    recipe: Recipe
    """The method and its add-ons, with their settings."""
    data: DataSettings
    encoder: EncoderSettings
    split: Split | None
    """None where the sites are real."""
    noise: Noise
    model: Architecture
    train: TrainSettings
    pixels: PixelSettings
    privacy: PrivacySettings
    decision: DecisionSettings
    report: ReportSettings
    variant: str | None = None
    """The name under which the study lists these settings of `method`, if it is not the method's own."""
    tuning: Record | None = None
    """If some settings are to be chosen first, the `validation_share` and the `grid`, as `[tuning]` has them."""
    validation_share: float | None = None
    """If this run is a candidate for such a choice, the share of the rows that it holds out and is scored on."""

    @property
    def name(self) -> str:
        """The entry of the study's `methods` that this run belongs to."""
        return self.variant or self.method

    @property
    def is_simulated(self) -> bool:
        """Whether the split or the label noise is made up, so that the true labels are known."""
        return self.split is not None or self.noise.kind != "none"

    @property
    def reads_layers(self) -> bool:
        """Whether the method is to be offered the encoder's inner layers. Add-ons know only the pooled output."""
        return self.recipe.host.reads_layers and not self.recipe.add_ons and self.encoder.layers is not False

    @property
    def site_column(self) -> str | None:
        """The column that names each row's site, if there is one."""
        if isinstance(self.split, ByColumn):
            return self.split.column or self.data.domain_column
        return self.data.site_column

    @property
    def image_size(self) -> int | None:
        """The side of the images that the network takes, or None unless it learns from pixels."""
        return self.model.size() if isinstance(self.model, ImageArchitecture) else None

    def described(self, defaults: bool = True) -> Record:
        """Return all that shapes the run, in the form of a study file. Without `defaults`, those are left out."""
        tables: dict[str, Settings | None] = {
            "encoder": self.encoder,
            "split": self.split,
            "noise": self.noise,
            "model": self.model,
            "decision": self.decision,
        }
        if self.model.from_pixels or any(part.trains_locally for part in self.recipe.parts):
            tables["train"] = self.train
        if self.model.from_pixels:
            tables["pixels"] = self.pixels
        if self.privacy.is_on:
            tables["privacy"] = self.privacy
        tuning = {"validation_share": self.validation_share} if self.validation_share else self.tuning
        return {
            "methods": [self.method],
            "seeds": [self.seed],
            "data": self.data.described(defaults),
            **{name: table.described(defaults) for name, table in tables.items() if table is not None},
            "method": {part.name: part.described(defaults) for part in self.recipe.parts},
            **({"tuning": tuning} if tuning else {}),
        }


def dotted(record: Record) -> Record:
    """Flatten nested tables into one whose keys are joined by dots, such as `train.rounds`."""
    return {".".join(path): value for path, value in leaves(record)}


def resolve(
    tables: Mapping[str, Any], folder: Path, registry: Registry, method: str, seed: int, swept: Record
) -> RunSettings:
    """Check a study's sections, with the swept values already in place, and return one run's settings.

    Relative paths start at `folder`, and `registry` resolves the name of the method.
    """
    data = parse_data(tables.get("data", {}), folder)
    split = parse_choice(SPLITS, tables.get("split", {}), "split")
    if data.sites is not None and tables.get("split"):
        raise InputError("These sites are real, so there is nothing to split. Remove the 'split' settings.")
    noise = parse_choice(NOISES, tables.get("noise", {}), "noise")
    if isinstance(split, FromFile):
        split = split.located(folder)
        if split.labels and noise.kind != "none":
            raise InputError(
                'The split\'s file has the labels already. Set noise.kind = "none", or to take only its sites, '
                "split.labels = false."
            )
    if noise.kind != "none" and data.truth_column not in (None, data.label_column):
        raise InputError(
            f"Column '{data.label_column}' already has real noise, as data.truth_column is set. "
            'Remove that key, or set noise.kind = "none".'
        )
    if noise.kind != "none" and data.corrections:
        raise InputError("Corrections are for the sites' own labels. Remove the 'noise' settings.")
    model = parse_architecture(tables.get("model", {}), folder)
    encoder = encoder_settings(tables.get("encoder", {}), folder)
    pixels = parse(PixelSettings, tables.get("pixels", {}), "pixels")
    recipe, train = _recipe(registry, method, tables.get("method", {}), tables.get("train", {}))
    privacy = parse(PrivacySettings, tables.get("privacy", {}), "privacy")
    recipe = privacy.applied_to(recipe)
    if isinstance(model, ImageArchitecture):
        model = model.model_copy(update={"image_size": model.image_size or encoder.image_size})
        encoder = EncoderSettings()
        if train.batch_size == 1:
            raise InputError("From pixels, a batch of one image is skipped. Raise train.batch_size.")
        if pixels.pretrain is None:
            pixels = pixels.model_copy(update={"pretrain": 0.0 if model.is_pretrained else recipe.host.pretrain})
    elif isinstance(model, Head):
        model = recipe.host.head(model)
    return RunSettings(
        method=method,
        seed=seed,
        swept=swept,
        recipe=recipe,
        data=data,
        encoder=encoder,
        split=split if data.sites is None else None,
        noise=noise,
        model=model,
        train=train,
        pixels=pixels,
        privacy=privacy,
        decision=parse(DecisionSettings, tables.get("decision", {}), "decision"),
        report=parse(ReportSettings, tables.get("report", {}), "report"),
    )


def encoder_settings(table: Any, folder: Path) -> EncoderSettings:
    """Check the `[encoder]` table. A name that is a folder, seen from `folder`, is taken to be that folder."""
    if isinstance(table, Mapping) and isinstance(name := table.get("name"), str | os.PathLike):
        path = folder / Path(name).expanduser()
        on_hub = isinstance(name, str) and is_hub_name(name) and not path.is_dir()
        table = {**table, "name": name if on_hub else str(path.absolute())}
    return parse(EncoderSettings, table, "encoder")


def _recipe(registry: Registry, method: str, tables: Any, train: Any) -> tuple[Recipe, TrainSettings]:
    """Return the method and its `[train]` settings.

    Later layers win: the method's defaults, `[train]`, the host's table, each add-on's, and the combination's.
    """
    parse(TrainSettings, train, "train")
    require_known(tables, tables if isinstance(tables, Mapping) else (), "method")
    for name, table in tables.items():
        check_method_table(registry, name, table, f"method.{name}")
    host, add_ons = registry.parts(method)
    names = [part.name for part in (host, *add_ons)]
    combination = tables.get("+".join(names), {})

    def settings(kind: type[S], *layers: Mapping[str, Any]) -> S:
        merged = {key: value for layer in (*layers, combination) for key, value in layer.items()}
        return parse(kind, _keys_of(kind, merged), f"method.{method}")

    extras = tuple(settings(add_on, tables.get(add_on.name, {})) for add_on in add_ons)
    recipe = Recipe(settings(host, tables.get(host.name, {})), extras)
    return recipe, settings(TrainSettings, host.train_defaults, train, *(tables.get(name, {}) for name in names))


def check_method_table(registry: Registry, name: str, table: Any, section: str) -> None:
    """Raise an `InputError` unless `table` has only valid settings of the method `name` and of `[train]`."""
    host, add_ons = registry.parts(name)
    parts: list[type[Part]] = [host, *add_ons]
    owners: list[type[Settings]] = [*(part for part in parts if part.name in name.split("+")), TrainSettings]
    require_known(table, (key for owner in owners for key in owner.model_fields), section)
    for owner in owners:
        parse(owner, _keys_of(owner, table), section)


def _keys_of(kind: type[Settings], table: Mapping[str, Any]) -> Record:
    return {key: value for key, value in table.items() if key in kind.model_fields}
