"""The data behind the papers' figures, which `LocalTrainer` takes from a simulation while its sites are at hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fedgeom.core.checkpoint import Ledger
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Visit, local_weights
from fedgeom.engines.local import LocalEngine
from fedgeom.methods.fedrg import GeometryRounds
from fedgeom.methods.ggeur import Filling
from fedgeom.pipeline.partition import Partition
from fedgeom.stats import shapes
from fedgeom.utils.lazy import np

_MAPPED_ROWS = 600
_DRAWN_ROWS = 300
_MOST_DOMAINS = 20


@dataclass(frozen=True)
class PaperFigures:
    """Reads FedRG's clusters and GGEUR's generated rows from the sites of a finished simulation."""

    partition: Partition
    stages: Sequence[Stage]
    engine: LocalEngine
    ledger: Ledger
    key: Key

    def collect(self, model: Tensors) -> Record:
        """Return the data of each figure that the run's stages allow, by name. `model` is the final shared one."""
        figures = {}
        for stage in self.stages:
            if isinstance(stage, GeometryRounds):
                figures["clusters"] = self._clusters(stage, model)
            elif isinstance(stage, Filling):
                figures |= {"filling": self._filling(stage), "shapes": self._shapes()}
        return {name: figure for name, figure in figures.items() if figure}

    @property
    def _truth(self) -> np.ndarray:
        return self.partition.labels if self.partition.truth is None else self.partition.truth

    def _clusters(self, stage: GeometryRounds, model: Tensors) -> Record | None:
        """Map one site's features and clusters: that of the most varied site among the larger half."""
        from scipy.stats import entropy
        from sklearn.manifold import TSNE

        rows = {site: held for site, held in self.partition.rows.items() if stage.name in self.ledger.sites[site]}
        larger = sorted(rows, key=lambda site: -len(rows[site]))[: (len(rows) + 1) // 2]
        site = max(larger, key=lambda site: entropy(np.bincount(self._truth[rows[site]])))
        visit = self._visit(site, stage)
        found = stage.clusters(visit, model | local_weights(visit.memory))
        chosen = self._subsample(len(rows[site]), _MAPPED_ROWS)
        z = found["z"].nan_to_num().numpy()[chosen]
        if len(np.unique(z, axis=0)) < 5 or z.shape[1] < 2:
            return None
        points = TSNE(perplexity=min(30, len(z) / 4), max_iter=500, random_state=0).fit_transform(z)
        return {
            "site": site,
            "points": _listed(points),
            "class": self._truth[rows[site]][chosen].tolist(),
            "cluster": found["cluster"].numpy()[chosen].tolist(),
            "affinity": _listed(found["affinity"].numpy()),
        }

    def _filling(self, stage: Filling) -> Record | None:
        """Project the commonest class at the site that holds least of it, preferring sites with a few rows."""
        labels, sites = self.partition.labels, self.partition.rows
        label = int(np.bincount(labels).argmax())
        held = {site: count for site, rows in sites.items() if (count := int((labels[rows] == label).sum()))}
        site = min(held, key=lambda site: (held[site] < 3, held[site]))
        real = {each: self._visit(each, stage).samples for each in held}
        clouds = {each: samples.x[samples.y == label].numpy() for each, samples in real.items()}
        filled = self._visit(site, self.stages[self.stages.index(stage) + 1]).samples
        everyones = np.concatenate([*clouds.values()])
        parts = {
            "real": clouds.pop(site),
            "elsewhere": np.concatenate([everyones[:0], *clouds.values()]),
            "generated": filled.x[filled.real :][filled.y[filled.real :] == label].numpy(),
        }
        if min(everyones.shape) < 2:
            return None
        axes, centre = shapes.main_axes(everyones[self._subsample(len(everyones), 2000)], 2), everyones.mean(0)
        drawn = {
            name: _listed((x[self._subsample(len(x), _DRAWN_ROWS)] - centre) @ axes.T) for name, x in parts.items()
        }
        return {"site": site, "class": label, "share": held[site] / len(everyones), **drawn}

    def _shapes(self) -> Record | None:
        train = self.partition.train
        if "domain" not in train.text or len(set(train.text["domain"])) > _MOST_DOMAINS:
            return None
        x = self.partition.filled_inputs()
        return shapes.across_domains(x, self._truth, train.text["domain"], self.key.child("halves").rng())

    def _visit(self, site: str, stage: Stage) -> Visit:
        return self.engine.visit(site, stage.name, self.ledger.sites[site])

    def _subsample(self, rows: int, most: int) -> np.ndarray:
        return np.sort(self.key.child("rows").rng().permutation(rows)[:most])


def _listed(values: np.ndarray) -> list[list[float]]:
    return values.astype(float).round(4).tolist()
