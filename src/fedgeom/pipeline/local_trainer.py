"""Training where every site's data is at hand, as in `fit` and `run`.

Unlike a coordinator, this trainer can read the sites' memories, and so collects their audits and personal models.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from fedgeom.config.run import RunSettings
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, size_in_bytes
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings, Stage, StageRecords, State, Suspicion, local_weights, model_of
from fedgeom.core.store import Versions
from fedgeom.engines.local import LocalEngine
from fedgeom.evaluation import metrics
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline import report_data
from fedgeom.pipeline.gains import Gain, gain_at
from fedgeom.pipeline.paper_figures import PaperFigures
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.private_gains import NOT_PRIVATE
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.stage_cache import StageCache
from fedgeom.pipeline.summary import detection_scores, review_counts, site_entry, summarise
from fedgeom.pipeline.train import Trainer, cautions_for
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress

_MOST_DETECTIONS = 25
"""How many times in a stage its detectors are scored, which can cost as much as a round."""
_PERSONAL = "Each site has a model of its own, in sites/<site>/model. The one in model/ is that of '{}', the largest."


class LocalTrainer(Trainer):
    """Trains on a partition's sites. `make_engine` is `LocalEngine`, or a subclass that spreads the site steps."""

    engine: LocalEngine

    def __init__(
        self,
        run: RunSettings,
        partition: Partition,
        folder: RunFolder,
        progress: Progress,
        checkpoint_seconds: float,
        make_engine: Callable[..., LocalEngine] = LocalEngine,
    ) -> None:
        super().__init__(run, partition.task(run), partition.features, partition.held_out, folder, progress)
        self.partition, self.checkpoint_seconds, self.reading = partition, checkpoint_seconds, partition.reading(run)
        samples = {site: partition.samples(site) for site in partition.rows}
        self.engine = make_engine(samples, self.stages, run.seed, folder.checkpoint, run.train.stack, self.aggregation)
        self.cache = StageCache(self.task, samples, run.seed, progress) if run.pixels.reuse else None
        self._warnings = [*partition.warnings, *cautions_for(run, self.task, partition.train.x)]
        self._local_weights: dict[str, tuple[Versions, Tensors]] = {}

    def report_data(self) -> Record:
        sites = report_data.label_counts(self.partition)
        return report_data.at_start(self.run, self.task, sites, self.planned_exchanges, self._warnings)

    def score(self, model: Tensors) -> Record:
        scores = self.evaluator.round_scores(self._models(model))
        return scores | ({"detection": detection} if (detection := self._detector_scores()) else {})

    def result(self, state: State) -> Result:
        run, partition, ledger = self.run, self.partition, self.checkpoint.ledger
        shared, labels = model_of(self.stages, state), partition.train.text["label"]
        models = {site: self.finalize(model, labels) for site, model in self._models(shared).items()}
        audits, bytes_kept = self._audits_and_largest_memory()

        findings = [Findings(warnings=self._warnings), *(stage.findings(state) for stage in self.stages)]
        if None not in models:
            by_site = {"accuracy_by_site": self.evaluator.by_site(models)} if "test" in self.held_out else {}
            findings.append(Findings(by_site, [_PERSONAL.format(next(iter(models)))]))
        scores = self.evaluator.final_scores(models, ledger.rounds) | self._representation_scores(findings)
        scores |= detection_scores(partition, audits)
        gains = self._gains(models)
        if run.privacy.epsilon is not None and any(gain.model for gain in gains.values()):
            findings.append(Findings(warnings=[NOT_PRIVATE]))
        sites = [site_entry(name, partition, audits.get(name)) | gains[name].entry for name in partition.rows]
        costs = ledger.costs() | {"bytes_kept": bytes_kept}
        summary = summarise(run, next(iter(models.values())), sites, costs, findings, scores) | review_counts(partition)

        row_scores = {
            site: report_data.row_scores(models.get(site) or models[None], partition, site) for site in partition.rows
        }
        data = self.report_data() | report_data.at_end(partition, ledger, audits, row_scores)
        data |= self.evaluator.tallies(models)
        if run.report.papers and run.split is not None:  # They show single rows, which real sites keep to themselves.
            data["figures"] = PaperFigures(partition, self.stages, self.engine, ledger, Key(run.seed)).collect(shared)
        models |= {site: gain.model for site, gain in gains.items() if gain.model}
        return Result(models, summary, data, ledger.rounds, partition, audits, row_scores)

    def _gains(self, models: Mapping[str | None, Classifier]) -> dict[str, Gain]:
        partition, gains = self.partition, dict[str, Gain]()
        with self.progress.bar("Adapting to each site", len(partition.rows)) as show:
            for site in partition.rows:
                gains[site] = gain_at(
                    self.run, self.task, partition, site, self._memory(site), models.get(site) or models[None]
                )
                show(len(gains))
        return gains

    def _memory(self, site: str) -> StageRecords:
        return StageRecords(self.stages, self.engine.memory(site, self.checkpoint.ledger.sites.get(site, {})))

    def _models(self, shared: Tensors) -> dict[str | None, Classifier]:
        """Return the one model under None, or else each site's personal model, the largest site's first."""
        local = {site: self._local_weights_at(site) for site in self.partition.rows}
        if not any(local.values()):
            return {None: self.classifier(shared)}
        by_size = sorted(local, key=lambda site: (not local[site], -len(self.partition.rows[site])))
        return {site: self.classifier(shared | local[site]) for site in by_size}

    def _local_weights_at(self, site: str) -> Tensors:
        """They are looked up only when the site's memory has changed, since that may be on disk."""
        versions = self.checkpoint.ledger.sites.get(site, {})
        if site not in self._local_weights or self._local_weights[site][0] != versions:
            self._local_weights[site] = versions, local_weights(self._memory(site))
        return self._local_weights[site][1]

    def _audits_and_largest_memory(self) -> tuple[dict[str, Audit], int]:
        """Both are found in one pass, since the sites' memories may be on disk."""
        audits, largest = {}, 0
        for site in self.partition.rows:
            memory = self._memory(site)
            if audit := audit_in(memory):
                audits[site] = audit
            largest = max(largest, size_in_bytes(memory) - size_in_bytes(memory[Closing.name]))
        return audits, largest

    def _detector_scores(self) -> Record:
        """Score the current stage's detectors against the true labels, over the sites that it has visited so far."""
        partition, ledger = self.partition, self.checkpoint.ledger
        stage = self.stages[ledger.stage]
        is_due = (stage.length - ledger.number) % max(1, -(-stage.length // _MOST_DETECTIONS)) == 0
        if not is_due or type(stage).suspicions is Stage.suspicions:
            return {}
        if partition.truth is None or not (wrong := partition.labels != partition.truth).any():
            return {}
        found: dict[str, dict[str, Suspicion]] = {}
        for site in partition.rows:
            for detector, suspicion in stage.suspicions(self._memory(site)).items():
                found.setdefault(detector, {})[site] = suspicion
        scores = {}
        for detector, sites in found.items():
            rows = np.concatenate([partition.rows[site] for site in sites])
            score, flagged = map(np.concatenate, zip(*sites.values(), strict=True))
            detection = metrics.detection(wrong[rows], flagged, score)
            scores[detector] = {name: detection[name] for name in ("auc", "f1", "precision", "recall")}
        return scores

    def _representation_scores(self, findings: Sequence[Findings]) -> Record:
        partition = self.partition
        x, y = partition.train.x, partition.labels if partition.truth is None else partition.truth
        scores = {
            name: self.evaluator.neighbour_scores(self.classifier(weights), x, y)
            for each in findings
            for name, weights in each.representations.items()
        }
        return {"neighbour_accuracy": scores} if any(scores.values()) else {}
