"""The last step of a run, and the one module that fills a run folder: for `fit`, `run`, a coordinator and a site.

`outputs/` has each file's place and format. This module decides what is written, and in which order, so that a kill
at any moment leaves a folder that can be resumed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import Ledger
from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.audit_csv import write_audit
from fedgeom.outputs.identity import Identity
from fedgeom.outputs.model_folder import save_model
from fedgeom.outputs.report_files import report_run, report_sites
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.report_data import RowScores
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.review_pages import write_review_pages
from fedgeom.pipeline.summary import changes
from fedgeom.reports.run_facts import RunFacts
from fedgeom.utils.errors import DivergedError
from fedgeom.utils.files import write_json
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv


@dataclass(frozen=True)
class RunWriter:
    """Writes one run into its folder. Call `claim`, then `started`, and then `finished` or `failed`."""

    run: RunSettings
    folder: RunFolder
    progress: Progress

    def claim(self, identity: Identity, sites: Sequence[str], **notes: object) -> None:
        """Make the folder this run's, or refuse if it holds another. Those `notes` that are set go into run.json."""
        header = {"method": self.run.name, "seed": self.run.seed, "swept": self.run.swept, "sites": sites}
        notes["variant_of"] = self.run.variant and self.run.method
        self.folder.claim(identity, header | {name: note for name, note in notes.items() if note})

    def started(self, report_data: Record) -> None:
        """Write what a report needs, so that one can be drawn while the run is still training."""
        write_json(self.folder.report_data, report_data, indent=None)

    def failed(self, error: DivergedError, report_data: Record, ledger: Ledger) -> None:
        """Record that training diverged, with a report of the rounds until then."""
        if self.run.report.pages:
            report_run(self.folder, RunFacts(report_data, ledger.rounds, progress=asdict(ledger), error=str(error)))
        self.folder.record_failure(str(error))

    def finished(self, result: Result) -> None:
        """Write the models, the sites' files and the report, and last the summary, which marks the run finished."""
        folder, summary = self.folder, result.summary
        if "review" in summary and (before := folder.read_manifest().get("before")):
            summary = summary | {"review": summary["review"] | {"before": before}}
        self._write_models(result.models)
        if result.partition is not None:
            self._write_site_lists(result.partition, result.audits, result.row_scores)
            write_review_pages(self.run, result.partition, result.audits, result.row_scores, folder, self.progress)
            if self.run.report.pages:
                report_sites(folder, summary)
        if result.report_data is not None:
            self.started(result.report_data)
            folder.drop_reports()
            if self.run.report.pages:
                report_run(folder, RunFacts(result.report_data, result.rounds, summary))
        write_json(folder.summary, summary)

    def close(self) -> None:
        """Remove the finished run's checkpoint, and show its warnings."""
        self.folder.drop_checkpoint()
        for warning in self.folder.read_summary()["warnings"]:
            self.progress.warn(warning)

    def _write_models(self, models: Mapping[str | None, Classifier]) -> None:
        """The first model is also the run's. By default, real sites' models bundle an encoder that is a folder."""
        for place, (site, model) in enumerate(models.items()):
            by_default = self.run.split is None and model.encoder is not None and model.encoder.is_folder_here
            bundle = by_default if self.run.encoder.bundle is None else self.run.encoder.bundle
            if place == 0:
                save_model(model, self.folder.model, bundle)
            if site is not None:
                save_model(model, self.folder.site_model(site), bundle)

    def _write_site_lists(
        self, partition: Partition, audits: Mapping[str, Audit], scores: Mapping[str, RowScores]
    ) -> None:
        folder, train = self.folder, partition.train
        for site, rows in partition.rows.items():
            if site in audits:
                ids, labels = train.text["id"][rows], partition.labels[rows]
                benefit = scores[site].benefit(audits[site])
                write_audit(folder.audit(site), ids, labels, partition.classes, audits[site], benefit)
            if skipped := [(row.id, row.reason) for row in train.skipped if row.site == site]:
                write_csv(folder.skipped(site), ("id", "reason"), skipped)
        for site, changed in changes(partition).items():
            write_csv(folder.changes(site), ("id", "old_label", "label", "change"), changed)
        elsewhere = [
            (role, row.id, row.reason)
            for role, dataset in {"train": train, **partition.held_out}.items()
            for row in dataset.skipped
            if row.site not in partition.rows
        ]
        if elsewhere:
            write_csv(folder.skipped_elsewhere, ("data", "id", "reason"), elsewhere)
