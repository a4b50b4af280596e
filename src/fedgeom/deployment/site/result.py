"""What a real site ends with: the shared and adapted models, its audit and a summary. It then writes them."""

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
from fedgeom.pipeline import report_data
from fedgeom.pipeline.gains import gain_at
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.summary import review_counts, site_entry, summarise


def site_result(
    data: LocalData, run: RunSettings, task: Task, memory: Mapping[str, Record], ending: Record, costs: Record
) -> Result:
    """Return the site's result, from its memory after the closing exchange and the coordinator's `ending`."""
    name, partition, decision = data.name, data.everything, ending["threshold"]
    threshold = decision and Threshold(task.classes.index(decision["positive"]), decision["threshold"])
    weights = memory[Closing.name]["model"]
    model = Classifier(
        task.classes,
        run.model,
        task.network,
        weights,
        partition.features,
        task.encoder,
        threshold,
        partition.reading(run),
    )
    audits = {name: data.whole_audit(audit, model, ending["learnt"])} if (audit := audit_in(memory)) else {}
    row_scores = {site: report_data.row_scores(model, partition, site) for site in audits}
    gain = gain_at(run, task, data.trained.offered_to(run), name, memory, model)
    sites, findings = [site_entry(name, partition, audits.get(name)) | gain.entry], [Findings(warnings=data.warnings)]
    summary = summarise(run, model, sites, costs, findings, ending["scores"]) | review_counts(partition)
    models: dict[str | None, Classifier] = {None: model, name: gain.model} if gain.model else {None: model}
    return Result(models, summary, partition=partition, audits=audits, row_scores=row_scores)
