"""A real site's data, read and embedded once. Rows of classes under `policy.min_rows` are withheld from training."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgeom.config.run import MACHINE_KEYS, RunSettings
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE, Audit, Samples
from fedgeom.core.schema import Schema
from fedgeom.core.trust import Doubt
from fedgeom.data.columns import SiteTerms
from fedgeom.data.one_hot import without_rare_values
from fedgeom.data.readers.options import ReadOptions
from fedgeom.deployment.invitations import Invitation
from fedgeom.deployment.plan import settings_of
from fedgeom.deployment.settings import Policy
from fedgeom.methods.fedjoint.folds import with_thin_folds_merged
from fedgeom.models.classifier import Classifier
from fedgeom.models.encoders import SHARED_KEYS
from fedgeom.outputs.identity import Identity
from fedgeom.pipeline import read
from fedgeom.pipeline.identity import as_in_first_release, identify, is_of_first_release
from fedgeom.pipeline.partition import Partition, load
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.progress import Progress
from fedgeom.utils.settings import parse, require_known

_SITE_KEYS: dict[str, Sequence[str]] = {
    "data": (
        *ReadOptions.model_fields,
        "group_column",
        "rename_classes",
        "corrections",
        "train_rows",
        "test",
        "site_tests",
    ),
    "encoder": ("name", "device", "batch_size", "bundle", "legacy_pooling"),
    "pixels": MACHINE_KEYS,
    "report": ("pages", "pictures", "gains"),
    "policy": tuple(Policy.model_fields),
}
"""What a site may set for itself."""


def read_site_settings(settings_file: Path | None, overrides: Mapping[str, Any]) -> tuple[Record, Policy]:
    """Return the tables that a site sets for itself in its file and overrides, and apart from them its policy."""
    study = Study.read(settings_file.absolute()) if settings_file else Study({}, Path())
    tables = {name: table for name, table in study.with_overrides(overrides).tables.items() if table != {}}
    if misplaced := [key for key in tables if key in Policy.model_fields]:
        raise InputError(f"'{misplaced[0]}' belongs under the line [policy].")
    require_known(tables, _SITE_KEYS, "")
    for name, table in tables.items():
        require_known(table, _SITE_KEYS[name], name)
    return tables, parse(Policy, tables.pop("policy", {}), "policy")


class LocalData:
    """A site's rows: `everything` has them all, and `trained` those that may shape what leaves."""

    def __init__(
        self,
        invitation: Invitation,
        data: Any,
        tables: Record,
        folder: Path,
        policy: Policy,
        progress: Progress,
        out: Path | None = None,
    ) -> None:
        """Relative paths in `tables` start at `folder`. `out` may hold a run that this data is to continue."""
        self.name, self.classes = invitation.site, tuple(map(str, invitation.classes))
        self.peers = policy.others_than(self.name)
        invited = {key: value for key, value in invitation.encoder.items() if key in SHARED_KEYS}
        self._folder = folder
        reading = dict(tables.get("data", {}))
        if "test" in reading:  # At a site, the test data is the site's own.
            reading["site_tests"] = {self.name: reading.pop("test")}
        self._tables = tables | {
            "data": reading | {"sites": {self.name: data}},
            "encoder": invited | {key: value for key, value in tables.get("encoder", {}).items() if value is not None},
        }
        self.invited = self.settings("fedavg", 0, {"model": invitation.model})
        self._first_release = out is not None and is_of_first_release(out)
        self.everything = self._load(SiteTerms(policy.min_rows), progress)
        self._digests = read.training(self.everything.digests)
        self._apply(policy if policy.epsilon is None else policy.under_differential_privacy())
        for warning in self.warnings:
            progress.warn(warning)

    def for_run(self, run: RunSettings) -> LocalData:
        """Return the data as this run may use it. A private run withholds nothing, as that would depend on the rows."""
        if run.privacy.epsilon is None:
            return self
        private = copy.copy(self)
        private._apply(self.policy.under_differential_privacy())
        return private

    def with_schema(self, agreed: Schema) -> LocalData:
        """Return the site's table, read again if need be, as the inputs on which the federation has agreed."""
        if agreed == self.everything.features:
            return self
        data, encoded = copy.copy(self), self._load(SiteTerms(self.policy.min_rows, agreed), Progress(shown=False))
        data.everything = replace(encoded, warnings=list(dict.fromkeys([*self.everything.warnings, *encoded.warnings])))
        data._apply(self.policy)
        return data

    def _load(self, terms: SiteTerms, progress: Progress) -> Partition:
        run = as_in_first_release(self.invited) if self._first_release else self.invited
        return load(run, progress, self.classes, terms, layers=True).split(self.invited)

    def _apply(self, policy: Policy) -> None:
        self.policy, rows = policy, self.everything.rows[self.name]
        counts = np.bincount(labels := self.everything.labels[rows], minlength=len(self.classes))
        self._withheld = counts[labels] < policy.min_rows
        if self._withheld.all():
            raise InputError(
                f"No class here has {policy.min_rows} rows, so nothing can be sent. Lower policy.min_rows."
            )
        self.trained = replace(self.everything, rows={self.name: rows[~self._withheld]})
        self.warnings = list(self.everything.warnings)
        if small := [name for name, count in zip(self.classes, counts, strict=True) if 0 < count < policy.min_rows]:
            self.warnings.append(
                f"{quote_names(small)}: under {policy.min_rows} rows here. They are kept out of training, as what is "
                "sent could give them away, and audited only if other sites have that class. To train on them, "
                "lower policy.min_rows."
            )

    def settings(self, method: str, seed: int, shared: Record) -> RunSettings:
        """Return this site's settings for a run, given the plan's method, seed and `shared` tables."""
        return settings_of(method, seed, shared, self._tables, self._folder)

    def training_samples(self, run: RunSettings) -> Samples:
        """Return the rows that stages see. No label, fold or category has fewer than `policy.min_rows` of them."""
        samples = self.trained.offered_to(run).samples(self.name)
        schema, min_rows = self.trained.features, self.policy.min_rows
        if schema and schema.needs_imputation:
            samples = replace(samples, x=torch.tensor(without_rare_values(samples.x.numpy(), schema, min_rows)))
        return with_thin_folds_merged(samples, min_rows)

    def identity(self, run: RunSettings) -> Identity:
        """Return the identity of the site's part in a run, which includes `policy.min_rows` and no test data."""
        identity = identify(run, self._digests, self.everything.encoder)
        return replace(identity, values=identity.values | {"policy.min_rows": self.policy.min_rows})

    def whole_audit(self, audit: Audit, model: Classifier, learnt: Sequence[bool]) -> Audit:
        """Return the audit of the trained rows, extended to all rows.

        The model alone judges the withheld rows, and only in the classes that it has `learnt` from other sites.
        """
        if not self._withheld.any():
            return audit
        samples = self.everything.samples(self.name)
        withheld = torch.from_numpy(self._withheld)
        posterior = torch.zeros(len(samples), len(self.classes))
        posterior[withheld] = torch.from_numpy(model.probabilities(samples.x[withheld].numpy())).float()
        unjudged = ~torch.tensor(learnt)[samples.y]
        posterior[unjudged] = torch.eye(len(self.classes))[samples.y[unjudged]]
        confidence, suggested = posterior.max(1)
        whole = Audit(
            1 - posterior.gather(1, samples.y[:, None])[:, 0],
            (suggested != samples.y) & (confidence > 0.5),
            suggested,
            audit.calibrated,
        )
        for name in ("p_wrong", "flagged", "suggested"):
            getattr(whole, name)[~withheld] = getattr(audit, name)
        return replace(whole, **self._other_findings(audit, samples.y)).trusting_review(samples)

    def _other_findings(self, audit: Audit, y: torch.Tensor) -> Record:
        """Return the audit's further findings on the trained rows, placed among all rows."""
        if audit.doubts is None:
            return {}
        trained = torch.from_numpy(np.flatnonzero(~self._withheld))
        no_class, duplicate_of = torch.zeros(len(y), dtype=torch.bool), torch.full_like(y, NO_DUPLICATE)
        no_class[trained], others = audit.faults()
        duplicate_of[trained] = torch.where(others == NO_DUPLICATE, NO_DUPLICATE, trained[others])
        scarce = {self.classes[label]: Doubt.SCARCE_CLASS.value for label in y[self._withheld].tolist()}
        doubts = audit.doubts | {"classes": audit.doubts["classes"] | scarce}
        return {"no_class": no_class, "duplicate_of": duplicate_of, "doubts": doubts}
