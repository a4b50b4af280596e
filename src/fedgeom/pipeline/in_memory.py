"""A run on arrays that reads and writes no file. The scikit-learn estimator trains through it.

It skips the readers, which guess at what a user's file means: here every row and every column is used as it is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import Checkpoint, Ledger
from fedgeom.core.closing import audit_in
from fedgeom.core.runner import Observer, Runner
from fedgeom.core.samples import Samples
from fedgeom.core.schema import Column, Schema
from fedgeom.core.stage import Findings, Stage, StageRecords, State, model_of
from fedgeom.data import checks, extremes, one_hot
from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.readers.text_kinds import FEWEST_ROWS
from fedgeom.engines.local import LocalEngine
from fedgeom.models.classifier import Classifier
from fedgeom.pipeline.partition import POOLED, Partition
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.summary import site_entry, summarise
from fedgeom.pipeline.train import cautions_for, check_run
from fedgeom.utils import resources
from fedgeom.utils.lazy import np


def partition_of(
    run: RunSettings,
    x: np.ndarray,
    columns: Sequence[str],
    labels: np.ndarray,
    classes: Sequence[str],
    text: Mapping[str, np.ndarray],
) -> Partition:
    """Return a table of numbers as a partition whose rows keep their order.

    Args:
        run: The run's settings.
        x: The features as float32, shaped (rows, columns). NaN is a gap.
        columns: A distinct name for each column.
        labels: Each row's class number.
        classes: The class names.
        text: Each row's `site`, and perhaps its `group`.
    """
    gaps = np.isnan(x).sum(0).tolist()
    schema = Schema(
        tuple(
            Column(name=name, has_gaps=count > 0, marks_gaps=count >= FEWEST_ROWS)
            for name, count in zip(columns, gaps, strict=True)
        )
    )
    rows = np.arange(len(x))
    hashes = np.array([content_hash(row + 0) for row in x])  # Adding zero gives −0.0 and 0.0 the same hash.
    text = {"id": rows.astype(str).astype(object), "label": np.array(classes, object)[labels], **text}
    train = Dataset("X", as_inputs(x, schema), None, hashes, text, ())
    warnings = [*checks.few_groups(train)]
    if run.model.described()["scaling"] == "per-feature":  # An embedding's coordinates have no units.
        warnings += checks.other_units(train, schema)
    warnings += extremes.extreme_cells(train, schema)
    whole = Partition(train, {}, tuple(classes), schema, None, None, {}, warnings, {POOLED: rows}, labels, labels, None)
    return whole.split(run)


def as_inputs(x: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the model's inputs for a matrix that has the schema's columns, with a mark beside each column's gaps."""
    if schema.width == len(schema):
        return x
    return one_hot.encode(dict(zip(schema, x.T, strict=True)), schema, len(x))


def train(run: RunSettings, partition: Partition) -> Result:
    """Train on the partition's sites, and return the shared model, the audits and the summary."""
    task = partition.task(run)
    check_run(run, task, partition.held_out)
    resources.limit_threads()
    stages = run.recipe.stages(task)
    state, memories, ledger = run_stages(stages, {site: partition.samples(site) for site in task.sites}, run.seed)
    model = Classifier(task.classes, run.model, task.network, model_of(stages, state), partition.features)
    audits = {site: audit for site, memory in memories.items() if (audit := audit_in(memory))}
    findings = [Findings(warnings=[*partition.warnings, *cautions_for(run, task, partition.train.x)])]
    findings += [stage.findings(state) for stage in stages]
    sites = [site_entry(site, partition, audits.get(site)) for site in task.sites]
    summary = summarise(run, model, sites, ledger.costs(), findings, scores={})
    return Result({None: model}, summary, partition=partition, audits=audits)


def run_stages(
    stages: Sequence[Stage], samples: Mapping[str, Samples], seed: int
) -> tuple[State, dict[str, StageRecords], Ledger]:
    """Run the stages without checkpoints or scores, and return the final state, each site's memory and the ledger."""
    engine, checkpoint = LocalEngine(samples, stages, seed, folder=None, stack=False), Checkpoint(None)
    state = Runner(stages, tuple(samples), seed, engine, checkpoint, Observer(), save_every=math.inf).run()
    ledger = checkpoint.ledger
    memories = {site: StageRecords(stages, engine.memory(site, ledger.sites.get(site, {}))) for site in samples}
    return state, memories, ledger
