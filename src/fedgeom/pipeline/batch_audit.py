"""The steps of `fedgeom audit`: score new labelled data with a saved model, and estimate that batch's own errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fedgeom.core.record import Record, encode
from fedgeom.data import checks
from fedgeom.data.class_names import unify
from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.names import in_natural_order
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, RawDataset, read_dataset
from fedgeom.methods.fedjoint.auditing import audit_predictions
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.audit_csv import write_audit
from fedgeom.outputs.audit_folder import AuditFolder
from fedgeom.pipeline.featurizers.base import Featurizer
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.report_data import scores_of
from fedgeom.pipeline.review_pages import ReviewPages
from fedgeom.pipeline.summary import site_entry
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.files import require_writable
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv


@dataclass(frozen=True)
class BatchAuditor:
    """Audits labelled data against a model that has not seen it. `options` and `featurizer` are the model's."""

    model: Classifier
    options: ReadOptions
    featurizer: Featurizer
    renames: Mapping[str, str]
    most_pictures: int
    progress: Progress

    def audit(self, site: str, source: Any, folder: AuditFolder, overwrite: bool) -> Record:
        """Write the audit of `source` into the folder, and return its entry as a run's summary has it for a site."""
        require_writable(folder.path)
        folder.require_free(overwrite)
        data, classes = self._featurized(self._read(source)), self.model.classes
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[name] for name in data.text["label"]])
        probabilities = self.model.probabilities(data.x)
        audit = audit_predictions(torch.from_numpy(probabilities).log(), torch.from_numpy(labels), classes)
        scores, rows = scores_of(probabilities, labels), {site: np.arange(len(data))}
        partition = Partition(data, {}, classes, None, None, None, {}, (), rows, labels, labels, None)
        summary = site_entry(site, partition, audit)
        with locked(folder.path):
            weights = encode(dict(sorted(self.model.weights.items())))
            digests = {"model": f"{content_hash(weights):014x}", "data": data.digest()}
            folder.claim(digests, summary, overwrite)
            write_audit(folder.audit, data.text["id"], labels, classes, audit, scores.benefit(audit))
            if data.skipped:
                write_csv(folder.skipped, ("id", "reason"), [(row.id, row.reason) for row in data.skipped])
            pages = ReviewPages(partition, {site: audit}, {site: scores}, self.most_pictures, renames=self.renames)
            pages.write({site: folder.review}, self.progress)
        return summary

    def _read(self, source: Any) -> RawDataset:
        """Read the rows with the model's spelling of their labels. Those of other classes become unlabelled."""
        wanted, classes = {"label": ColumnSpec([self.options.label_column], "--label-column")}, self.model.classes
        raw = read_dataset(source, "The data", self.options.for_schema(self.model.features), wanted, classes=classes)
        spelling, warnings = unify(Counter(filter(None, raw.text["label"])), (), self.renames, True, classes)
        # Two of the model's classes may differ only in case, and must then stay apart.
        spelling |= {name: name for name in classes if name not in self.renames}
        labels = np.array([spelling.get(name, "") for name in raw.text["label"]], object)
        unknown = set(labels) - {*classes, ""}
        lacks = f"The model has no class {quote_names(in_natural_order(unknown))}"
        remedy = f"It has {quote_names(classes, 30)}. For another name of one of those, add --rename-class OLD=NEW."
        if set(labels).isdisjoint(classes):
            raise InputError(f"{lacks}, so nothing in {raw.origin} can be audited. {remedy}")
        for warning in (*raw.warnings, *warnings, *[f"{lacks}, so those rows are skipped. {remedy}"] * bool(unknown)):
            self.progress.warn(warning)
        skipped = {row: f"the model has no class '{name}'" for row, name in enumerate(labels) if name in unknown}
        return replace(raw, text={**raw.text, "label": labels}, unlabelled={**raw.unlabelled, **skipped})

    def _featurized(self, raw: RawDataset) -> Dataset:
        data = self.featurizer.transform(raw)
        if data.x.shape[1:] != self.model.shape:
            raise InputError(
                f"{raw.origin} has embeddings of width {data.x.shape[1]}, and the model takes {self.model.shape[0]}. "
                "Make them with the encoder that its training data had."
            )
        for warning in checks.skipped_rows(data):
            self.progress.warn(warning)
        return data
