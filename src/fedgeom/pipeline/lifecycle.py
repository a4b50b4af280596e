"""One run, from its claimed folder to its finished files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import Checkpoint
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.random import Key
from fedgeom.core.record import Record, size_in_bytes
from fedgeom.core.runner import Runner
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings, State, model_of
from fedgeom.engines.local import LocalEngine
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.report_files import report_run
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline import report_data
from fedgeom.pipeline.local_trainer import Watcher
from fedgeom.pipeline.paper_figures import Illustrator
from fedgeom.pipeline.partition import Federation
from fedgeom.pipeline.review_pages import ReviewPages, write_lists
from fedgeom.pipeline.stage_cache import StageCache
from fedgeom.pipeline.summary import detection_of, review_of, site_entry, summarise
from fedgeom.pipeline.write import completed, conclude, save_models
from fedgeom.reports.run_facts import RunFacts
from fedgeom.utils import resources
from fedgeom.utils.errors import DivergedError, FedgeomError
from fedgeom.utils.files import write_json
from fedgeom.utils.lazy import torch
from fedgeom.utils.progress import Progress

CHECKPOINT_SECONDS = 10.0
_OWN_MODELS = "Each site has a model of its own, in sites/<site>/model. The one in model/ is that of '{}', the largest."


@dataclass(frozen=True)
class RunOptions:
    """How a command behaves. None of it changes a result."""

    progress: Progress
    overwrite: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS


def execute(
    run: RunSettings,
    federation: Federation,
    folder: RunFolder,
    options: RunOptions,
    make_engine: Callable[..., LocalEngine] = LocalEngine,
) -> None:
    resources.limit_threads()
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
    known = report_data.at_start(run, task, report_data.census(federation), total, cautions)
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

    _write_results(run, watcher, state, known, options.progress)


def _write_results(run: RunSettings, watcher: Watcher, state: State, known: Record, progress: Progress) -> None:
    """`known` is the evidence as it stood at the start."""
    federation, folder, ledger, evaluator = watcher.federation, watcher.folder, watcher.ledger, watcher.evaluator
    corpus, shared = federation.corpus, replace(watcher.blank, weights=model_of(watcher.stages, state))
    labels = corpus.train.text["label"]
    models = {site: completed(own, run, corpus.held_out, labels) for site, own in watcher.models(shared).items()}
    save_models(models, run, folder)
    audits, kept = _audits_and_most_kept(watcher)
    write_lists(folder, federation, audits)

    findings = [Findings(warnings=known["warnings"]), *(stage.findings(state) for stage in watcher.stages)]
    if None not in models:
        by_site = {"accuracy_by_site": evaluator.by_site(models)} if "test" in corpus.held_out else {}
        findings.append(Findings(by_site, [_OWN_MODELS.format(next(iter(models)))]))
    scores = evaluator.final_scores(models, ledger.rounds) | _representations(findings, watcher)
    scores |= detection_of(federation, audits)
    sites = [site_entry(name, federation, audits.get(name)) for name in federation.rows]
    costs = ledger.costs() | {"bytes_kept": kept}
    summary = summarise(run, next(iter(models.values())), sites, costs, findings, scores)
    summary |= review_of(federation, folder.read_manifest().get("before"))

    typical = {
        site: report_data.typicality(models.get(site) or models[None], corpus.train.x[rows], federation.labels[rows])
        for site, rows in federation.rows.items()
    }
    known = known | report_data.at_end(federation, ledger, audits, typical) | evaluator.tallies(models)
    if run.report.papers and run.split is not None:  # They show single rows, which real sites keep to themselves.
        illustrator = Illustrator(federation, watcher.stages, watcher.engine, ledger, Key(run.seed))
        known["figures"] = illustrator.figures(shared.weights)
    if run.report.pages:
        ReviewPages(run, federation, audits, typical).write(folder, progress)
    conclude(folder, run, RunFacts(known, ledger.rounds, summary))


def _audits_and_most_kept(watcher: Watcher) -> tuple[dict[str, Audit], int]:
    """In one pass, as the sites' memories may be on disk."""
    audits, kept = {}, 0
    for site in watcher.federation.rows:
        memory = watcher.memory(site)
        if audit := audit_in(memory):
            audits[site] = audit
        kept = max(kept, size_in_bytes(memory) - size_in_bytes(memory[Closing.name]))
    return audits, kept


def _representations(findings: Sequence[Findings], watcher: Watcher) -> Record:
    federation = watcher.federation
    x, y = federation.corpus.train.x, federation.labels if federation.truth is None else federation.truth
    scores = {
        name: watcher.evaluator.neighbour_scores(replace(watcher.blank, weights=weights), x, y)
        for each in findings
        for name, weights in each.representations.items()
    }
    return {"neighbour_accuracy": scores} if any(scores.values()) else {}
