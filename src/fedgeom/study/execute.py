"""One run, from its claimed folder to its finished files."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fedgeom.core.checkpoint import Checkpoint, Ledger
from fedgeom.core.closing import audit_in
from fedgeom.core.errors import DivergedError
from fedgeom.core.files import write_bytes, write_json
from fedgeom.core.progress import Progress
from fedgeom.core.record import Record, Tensors
from fedgeom.core.runner import Runner
from fedgeom.core.samples import Audit
from fedgeom.core.spreadsheet import write_csv
from fedgeom.core.stage import model_of
from fedgeom.engines.local import LocalEngine
from fedgeom.methods.base import Task
from fedgeom.models.saved import Classifier
from fedgeom.report.audits import write_audit
from fedgeom.report.evaluator import Evaluator
from fedgeom.study.corpus import Corpus
from fedgeom.study.federation import Federation
from fedgeom.study.folders import RunFolder
from fedgeom.study.settings import RunSettings
from fedgeom.study.summary import summarise

CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class Options:
    """How a command behaves. None of it changes a result."""

    progress: Progress
    overwrite: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS


@dataclass(frozen=True)
class _Watcher:
    task: Task
    evaluator: Evaluator
    folder: RunFolder
    show: Callable[[int], None]

    def score(self, model: Tensors) -> Record:
        return self.evaluator.round_scores(Classifier(self.task.classes, self.task.head, model))

    def advanced(self, ledger: Ledger) -> None:
        self.show(ledger.exchanges)

    def saved(self, ledger: Ledger) -> None:
        write_bytes(self.folder.rounds, "".join(json.dumps(each) + "\n" for each in ledger.rounds).encode())


def execute(run: RunSettings, federation: Federation, folder: RunFolder, options: Options) -> None:
    task = federation.task(run)
    stages = run.recipe.stages(task)
    samples = {site: federation.samples(site) for site in task.sites}
    engine = LocalEngine(samples, stages, run.seed, folder.checkpoint, run.train.stack)
    checkpoint = Checkpoint(folder.checkpoint)
    ledger, total = checkpoint.ledger, sum(stage.length for stage in stages)
    if ledger.exchanges:
        options.progress.say(f"Resuming {folder.path} after exchange {ledger.exchanges} of {total}.")
    evaluator = Evaluator(task.classes, federation.corpus.held_out)

    with options.progress.bar(run.method, total) as show:
        watcher = _Watcher(task, evaluator, folder, show)
        try:
            state = Runner(stages, task.sites, run.seed, engine, checkpoint, watcher, options.checkpoint_seconds).run()
        except DivergedError as error:
            folder.record_failure(str(error))
            raise
        finally:
            watcher.saved(ledger)

    model = _final_model(run, federation.corpus, model_of(stages, state))
    by_default = run.split is None and model.encoder is not None and model.encoder.is_folder_here
    model.save(folder.model, bundle=by_default if run.encoder.bundle is None else run.encoder.bundle)
    memories = {site: engine.memory(site, ledger.sites[site]) for site in task.sites}
    audits = {site: audit for site, memory in memories.items() if (audit := audit_in(memory))}
    _write_site_files(folder, federation, audits)
    findings = [stage.findings(state) for stage in stages]
    summary = summarise(run, federation, ledger, findings, audits, evaluator.final_scores(model, ledger.rounds))
    write_json(folder.summary, summary)  # Last, as it marks the run finished.


def _final_model(run: RunSettings, corpus: Corpus, weights: Tensors) -> Classifier:
    reading = run.data.model_dump(include={"image_column", "decimal", "encoding"}, exclude_none=True)
    model = Classifier(corpus.classes, run.head, weights, corpus.features, corpus.encoder, reading=reading)
    rows = corpus.held_out.get("validation")
    validation = None if rows is None else (model.probabilities(rows.x), rows.text["label"])
    shares = weights["class_shares"].numpy()
    return replace(model, threshold=run.decision.threshold_for(corpus.classes, shares, validation))


def _write_site_files(folder: RunFolder, federation: Federation, audits: Mapping[str, Audit]) -> None:
    corpus = federation.corpus
    for site, rows in federation.rows.items():
        if site in audits:
            ids = corpus.train.text["id"][rows]
            write_audit(folder.audit(site), ids, federation.labels[rows], corpus.classes, audits[site])
        if skipped := [(row.id, row.reason) for row in corpus.train.skipped if row.site == site]:
            write_csv(folder.skipped(site), ("id", "reason"), skipped)
    elsewhere = [
        (role, row.id, row.reason)
        for role, data in {"train": corpus.train, **corpus.held_out}.items()
        for row in data.skipped
        if row.site not in federation.rows
    ]
    if elsewhere:
        write_csv(folder.skipped_elsewhere, ("data", "id", "reason"), elsewhere)
