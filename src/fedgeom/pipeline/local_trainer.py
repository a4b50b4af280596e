"""Watching a run from outside: scores after each round, and progress."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fedgeom.core.checkpoint import Ledger
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Suspicion, own_tensors
from fedgeom.core.store import Versions
from fedgeom.engines.local import LocalEngine
from fedgeom.evaluation import metrics
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Federation
from fedgeom.utils.lazy import np

_MOST_DETECTIONS = 25
"""Times in a stage that its detectors are scored, which can cost as much as a round."""


@dataclass(frozen=True)
class Watcher:
    """It reads the sites' memories, as only a simulation can."""

    blank: Classifier
    """The run's model, without weights."""
    stages: Sequence[Stage]
    federation: Federation
    evaluator: Evaluator
    engine: LocalEngine
    ledger: Ledger
    folder: RunFolder
    show: Callable[[int], None]
    _own: dict[str, tuple[Versions, Tensors]] = field(default_factory=dict)

    def memory(self, site: str) -> dict[str, Record]:
        """In the order of the stages."""
        kept = self.engine.memory(site, self.ledger.sites.get(site, {}))
        return {stage.name: kept[stage.name] for stage in self.stages if stage.name in kept}

    def models(self, shared: Classifier) -> dict[str | None, Classifier]:
        """The one model under None, or else each site's own, the largest site's first."""
        own = {site: self._own_tensors(site) for site in self.federation.rows}
        if not any(own.values()):
            return {None: shared}
        by_size = sorted(own, key=lambda site: (not own[site], -len(self.federation.rows[site])))
        return {site: replace(shared, weights=shared.weights | own[site]) for site in by_size}

    def _own_tensors(self, site: str) -> Tensors:
        """Looked up only when the site's memory has changed, as that may be on disk."""
        versions = self.ledger.sites.get(site, {})
        if site not in self._own or self._own[site][0] != versions:
            self._own[site] = versions, own_tensors(self.memory(site))
        return self._own[site][1]

    def score(self, model: Tensors) -> Record:
        scores = self.evaluator.round_scores(self.models(replace(self.blank, weights=model)))
        return scores | ({"detection": detection} if (detection := self._detection()) else {})

    def advanced(self, ledger: Ledger) -> None:
        self.show(ledger.exchanges)

    def saved(self, ledger: Ledger) -> None:
        self.folder.write_rounds(ledger.rounds)

    def _detection(self) -> Record:
        """Over the sites that have been visited so far."""
        federation, stage = self.federation, self.stages[self.ledger.stage]
        is_due = (stage.length - self.ledger.number) % max(1, -(-stage.length // _MOST_DETECTIONS)) == 0
        if not is_due or type(stage).suspicions is Stage.suspicions:
            return {}
        if federation.truth is None or not (wrong := federation.labels != federation.truth).any():
            return {}
        found: dict[str, dict[str, Suspicion]] = {}
        for site in federation.rows:
            for detector, suspicion in stage.suspicions(self.memory(site)).items():
                found.setdefault(detector, {})[site] = suspicion
        scores = {}
        for detector, sites in found.items():
            rows = np.concatenate([federation.rows[site] for site in sites])
            score, flagged = map(np.concatenate, zip(*sites.values(), strict=True))
            own = metrics.detection(wrong[rows], flagged, score)
            scores[detector] = {name: own[name] for name in ("auc", "f1", "precision", "recall")}
        return scores
