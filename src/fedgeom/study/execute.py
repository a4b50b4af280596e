"""One run, from its claimed folder to its finished files."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from fedgeom.core import allotment
from fedgeom.core.checkpoint import Checkpoint
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.errors import DivergedError, FedgeomError
from fedgeom.core.files import write_json
from fedgeom.core.progress import Progress
from fedgeom.core.random import Key
from fedgeom.core.record import Record, size_in_bytes
from fedgeom.core.runner import Runner
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings, model_of
from fedgeom.data.dataset import Dataset
from fedgeom.engines.local import LocalEngine
from fedgeom.lazy import np, torch
from fedgeom.models.saved import Classifier
from fedgeom.report.evaluator import Evaluator
from fedgeom.report.run_facts import RunFacts
from fedgeom.study import evidence
from fedgeom.study.federation import Federation
from fedgeom.study.folders import RunFolder
from fedgeom.study.illustrations import Illustrator
from fedgeom.study.reporting import report_run
from fedgeom.study.settings import RunSettings
from fedgeom.study.site_files import ReviewPages, write_lists
from fedgeom.study.stage_cache import StageCache
from fedgeom.study.summary import detection_of, review_of, site_entry, summarise
from fedgeom.study.watcher import Watcher

CHECKPOINT_SECONDS = 10.0
_OWN_MODELS = "Each site has a model of its own, in sites/<site>/model. The one in model/ is that of '{}', the largest."


@dataclass(frozen=True)
class Options:
    """How a command behaves. None of it changes a result."""

    progress: Progress
    overwrite: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS


def execute(
    run: RunSettings,
    federation: Federation,
    folder: RunFolder,
    options: Options,
    make_engine: Callable[..., LocalEngine] = LocalEngine,
) -> None:
    allotment.keep_to_cores()
    task, corpus = federation.task(run), federation.corpus
    stages = run.recipe.stages(task)
    samples = {site: federation.samples(site) for site in task.sites}
    engine = make_engine(samples, stages, run.seed, folder.checkpoint, run.train.stack)
    checkpoint = Checkpoint(folder.checkpoint)
    ledger, total = checkpoint.ledger, sum(stage.length for stage in stages)
    if ledger.exchanges:
        options.progress.say(f"Resuming {folder.path} after exchange {ledger.exchanges} of {total}.")
    evaluator = Evaluator(task.classes, corpus.held_out)
    shelf = StageCache(task, samples, run.seed, options.progress) if run.pixels.reuse else None
    blank = Classifier(task.classes, run.model, task.network, {}, corpus.features, corpus.encoder)

    cautions = [*corpus.warnings, *run.recipe.cautions(task)]
    known = evidence.at_start(run, task, evidence.census(federation), total, cautions)
    write_json(folder.evidence, known, indent=None)

    with options.progress.bar(run.method, total) as show:
        watcher = Watcher(blank, stages, federation, evaluator, engine, ledger, folder, show)
        runner = Runner(stages, task.sites, run.seed, engine, checkpoint, watcher, options.checkpoint_seconds, shelf)
        try:
            state = runner.run()
        except DivergedError as error:
            folder.record_failure(str(error))
            if run.report.pages:
                report_run(folder, RunFacts(known, ledger.rounds, progress=asdict(ledger), error=str(error)))
            raise
        except torch.OutOfMemoryError:
            raise FedgeomError(
                f"{task.hardware.device} ran out of memory. Lower train.batch_size or model.image_size, or set "
                "pixels.tuned = false."
            ) from None
        finally:
            watcher.saved(ledger)

    shared = replace(blank, weights=model_of(stages, state))
    models = {
        site: completed(own, run, corpus.held_out, corpus.train.text["label"])
        for site, own in watcher.models(shared).items()
    }
    save_models(models, run, folder)
    audits, kept = dict[str, Audit](), 0
    for site in task.sites:
        memory = watcher.memory(site)
        if audit := audit_in(memory):
            audits[site] = audit
        kept = max(kept, size_in_bytes(memory) - size_in_bytes(memory[Closing.name]))
    write_lists(folder, federation, audits)
    findings = [Findings(warnings=cautions), *(stage.findings(state) for stage in stages)]
    if None not in models:
        findings.append(Findings(warnings=[_OWN_MODELS.format(next(iter(models)))]))
    if None not in models and "test" in corpus.held_out:
        findings.append(Findings({"accuracy_by_site": evaluator.by_site(models)}))
    scores = evaluator.final_scores(models, ledger.rounds) | _representations(findings, blank, federation, evaluator)
    sites = [site_entry(name, federation, audits.get(name)) for name in federation.rows]
    scores |= detection_of(federation, audits)
    summary = summarise(
        run, next(iter(models.values())), sites, ledger.costs() | {"bytes_kept": kept}, findings, scores
    )
    summary |= review_of(federation, folder.read_manifest().get("before"))

    typical = {
        site: evidence.typicality(models.get(site) or models[None], own.x.numpy(), own.y.numpy())
        for site, own in samples.items()
    }
    known |= evidence.at_end(federation, ledger, audits, typical) | evaluator.tallies(models)
    if run.report.papers and run.split is not None:  # They show single rows, which real sites keep to themselves.
        known["figures"] = Illustrator(federation, stages, engine, ledger, Key(run.seed)).figures(shared.weights)
    write_json(folder.evidence, known, indent=None)
    folder.drop_reports()
    if run.report.pages:
        ReviewPages(run, federation, audits, typical).write(folder, options.progress)
        report_run(folder, RunFacts(known, ledger.rounds, summary))
    write_json(folder.summary, summary)  # Last, as it marks the run finished.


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


def _representations(
    findings: Sequence[Findings], blank: Classifier, federation: Federation, evaluator: Evaluator
) -> Record:
    x, y = federation.corpus.train.x, federation.labels if federation.truth is None else federation.truth
    scores = {
        name: evaluator.neighbour_scores(replace(blank, weights=weights), x, y)
        for each in findings
        for name, weights in each.representations.items()
    }
    return {"neighbour_accuracy": scores} if any(scores.values()) else {}
