"""What a real site ends with: the model, and its own audit and review page."""

from __future__ import annotations

from collections.abc import Mapping

from fedgeom.config.run import RunSettings
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.record import Record
from fedgeom.core.stage import Findings
from fedgeom.deployment.site.local_data import LocalData
from fedgeom.methods.base import Task
from fedgeom.models.classifier import Classifier
from fedgeom.models.decision import Threshold
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline import report_data
from fedgeom.pipeline.review_pages import ReviewPages, write_lists
from fedgeom.pipeline.summary import review_of, site_entry, summarise
from fedgeom.pipeline.write import reading_of, save_models
from fedgeom.utils.files import write_json
from fedgeom.utils.progress import Progress


def write_results(
    holding: LocalData,
    run: RunSettings,
    task: Task,
    memory: Mapping[str, Record],
    letter: Record,
    costs: Record,
    folder: RunFolder,
    progress: Progress,
) -> None:
    """Only now does an earlier run's output make way."""
    name, federation, corpus, ending = holding.name, holding.everything, holding.corpus, letter["ending"]
    decision = ending["threshold"]
    threshold = decision and Threshold(task.classes.index(decision["positive"]), decision["threshold"])
    weights = memory[Closing.name]["model"]
    model = Classifier(
        task.classes, run.model, task.network, weights, corpus.features, corpus.encoder, threshold, reading_of(run)
    )
    audits = {name: holding.whole_audit(audit, model, ending["learnt"])} if (audit := audit_in(memory)) else {}

    identity = holding.identity(run)
    before = folder.figures_to_improve_on(identity)
    folder.clear()
    folder.claim(run, identity, [name], {"deployment": letter["run"]})
    save_models({None: model}, run, folder)
    write_lists(folder, federation, audits)
    if audits and run.report.pages:
        own = federation.samples(name)
        typical = {name: report_data.typicality(model, own.x.numpy(), own.y.numpy())}
        ReviewPages(run, federation, audits, typical).write(folder, progress)
    sites, findings = [site_entry(name, federation, audits.get(name))], [Findings(warnings=holding.warnings)]
    summary = summarise(run, model, sites, costs, findings, ending["scores"])
    write_json(folder.summary, summary | review_of(federation, before))
