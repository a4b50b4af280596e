"""A real site's own data: read and embedded once, and divided into what may be trained on and what may not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgeom.config.run import MACHINE_KEYS, RunSettings
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.trust import Doubt
from fedgeom.deployment.invitations import Invitation
from fedgeom.deployment.plan import settings_of
from fedgeom.deployment.settings import Policy
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.identity import Identity
from fedgeom.pipeline.identity import identify
from fedgeom.pipeline.partition import load
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.progress import Progress
from fedgeom.utils.settings import parse, require_known

_OWN_KEYS: dict[str, Sequence[str]] = {
    "data": (
        *("label_column", "image_column", "feature_columns", "ignore_columns", "encoding", "decimal", "sheet"),
        *("group_column", "rename_classes", "corrections", "train_rows"),
    ),
    "encoder": ("name", "device", "batch_size", "bundle"),
    "pixels": MACHINE_KEYS,
    "report": ("pages", "pictures"),
    "policy": tuple(Policy.model_fields),
}
"""What a site may set for itself."""


def own_tables(settings_file: Path | None, overrides: Mapping[str, Any]) -> tuple[Record, Policy]:
    study = Study.read(settings_file.absolute()) if settings_file else Study({}, Path())
    tables = {name: own for name, own in study.with_overrides(overrides).tables.items() if own != {}}
    if misplaced := [key for key in tables if key in Policy.model_fields]:
        raise InputError(f"'{misplaced[0]}' belongs under the line [policy].")
    require_known(tables, _OWN_KEYS, "")
    for name, table in tables.items():
        require_known(table, _OWN_KEYS[name], name)
    return tables, parse(Policy, tables.pop("policy", {}), "policy")


class LocalData:
    def __init__(
        self, invitation: Invitation, data: Any, tables: Record, folder: Path, policy: Policy, progress: Progress
    ) -> None:
        """Relative paths in `tables` start at `folder`."""
        self.name, self.policy, self.classes = invitation.site, policy, tuple(map(str, invitation.classes))
        invited = {key: own for key, own in invitation.encoder.items() if key in ("name", "image_size", "views")}
        self._folder = folder
        self._tables = tables | {
            "data": tables.get("data", {}) | {"sites": {self.name: data}},
            "encoder": invited | {key: own for key, own in tables.get("encoder", {}).items() if own is not None},
        }
        self.invited = self.settings("fedavg", 0, {"model": invitation.model})
        self.everything = load(self.invited, progress, self.classes).split(self.invited)
        rows = self.everything.rows[self.name]

        counts = np.bincount(labels := self.everything.labels[rows], minlength=len(self.classes))
        self._kept_back = counts[labels] < policy.min_rows
        if self._kept_back.all():
            raise InputError(f"No class here has {policy.min_rows} rows, so nothing may leave. Lower policy.min_rows.")
        self.trained = replace(self.everything, rows={self.name: rows[~self._kept_back]})
        self.warnings = list(self.everything.warnings)
        if small := [name for name, count in zip(self.classes, counts, strict=True) if 0 < count < policy.min_rows]:
            self.warnings.append(
                f"{quote_names(small)}: under {policy.min_rows} rows here. They are kept out of training, as what is "
                "sent could give them away, and audited only if other sites have that class. To train on them, "
                "lower policy.min_rows."
            )
        for warning in self.warnings:
            progress.warn(warning)

    def settings(self, method: str, seed: int, shared: Record) -> RunSettings:
        return settings_of(method, seed, shared, self._tables, self._folder)

    def identity(self, run: RunSettings) -> Identity:
        own = identify(run, self.everything.digests, self.everything.encoder)
        return replace(own, values=own.values | {"policy.min_rows": self.policy.min_rows})

    def whole_audit(self, audit: Audit, model: Classifier, learnt: Sequence[bool]) -> Audit:
        """The model alone judges the rows that were kept back, if it has `learnt` their class from other sites."""
        if not self._kept_back.any():
            return audit
        own = self.everything.samples(self.name)
        back = torch.from_numpy(self._kept_back)
        belief = torch.zeros(len(own), len(self.classes))
        belief[back] = torch.from_numpy(model.probabilities(own.x[back].numpy())).float()
        unjudged = ~torch.tensor(learnt)[own.y]
        belief[unjudged] = torch.eye(len(self.classes))[own.y[unjudged]]
        sureness, suggested = belief.max(1)
        whole = Audit(
            1 - belief.gather(1, own.y[:, None])[:, 0],
            (suggested != own.y) & (sureness > 0.5),
            suggested,
            audit.calibrated,
        )
        for name in ("p_wrong", "flagged", "suggested"):
            getattr(whole, name)[~back] = getattr(audit, name)
        return replace(whole, **self._other_findings(audit, own.y)).trusting_review(own)

    def _other_findings(self, audit: Audit, y: torch.Tensor) -> Record:
        """Those of the rows that were trained on, placed among all rows."""
        if audit.doubts is None:
            return {}
        trained = torch.from_numpy(np.flatnonzero(~self._kept_back))
        no_class, duplicate_of = torch.zeros(len(y), dtype=torch.bool), torch.full_like(y, NO_DUPLICATE)
        no_class[trained], others = audit.faults()
        duplicate_of[trained] = torch.where(others == NO_DUPLICATE, NO_DUPLICATE, trained[others])
        scarce = {self.classes[label]: Doubt.SCARCE_CLASS.value for label in y[self._kept_back].tolist()}
        doubts = audit.doubts | {"classes": audit.doubts["classes"] | scarce}
        return {"no_class": no_class, "duplicate_of": duplicate_of, "doubts": doubts}
