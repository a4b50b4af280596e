"""The last steps of every run, simulated or real: completing the model, saving it, and marking the end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fedgeom.config.run import RunSettings
from fedgeom.core.record import Record
from fedgeom.data.dataset import Dataset
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.report_files import report_run
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.reports.run_facts import RunFacts
from fedgeom.utils.files import write_json
from fedgeom.utils.lazy import np


def completed(model: Classifier, run: RunSettings, held_out: Mapping[str, Dataset], labels: np.ndarray) -> Classifier:
    """With its threshold, and the way that its tables are read. `labels` are those of the training."""
    rows = held_out.get("validation") if run.decision.sensitivity else None
    validation = None if rows is None else (model.probabilities(rows.x), rows.text["label"])
    threshold = run.decision.threshold_for(model.classes, model.weights["class_shares"].numpy(), labels, validation)
    return replace(model, threshold=threshold, reading=reading_of(run))


def reading_of(run: RunSettings) -> Record:
    return run.data.model_dump(include={"image_column", "decimal", "encoding"}, exclude_none=True)


def save_models(models: Mapping[str | None, Classifier], run: RunSettings, folder: RunFolder) -> None:
    first = next(iter(models.values()))
    by_default = run.split is None and first.encoder is not None and first.encoder.is_folder_here
    bundle = by_default if run.encoder.bundle is None else run.encoder.bundle
    first.save(folder.model, bundle)
    for site, model in models.items():
        if site is not None:
            model.save(folder.own_model(site), bundle)


def conclude(folder: RunFolder, run: RunSettings, facts: RunFacts) -> None:
    assert facts.summary is not None
    write_json(folder.evidence, facts.evidence, indent=None)
    folder.drop_reports()
    if run.report.pages:
        report_run(folder, facts)
    write_json(folder.summary, facts.summary)  # Last, as it marks the run finished.
