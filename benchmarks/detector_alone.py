"""FedRG's detector with no training around it, to find which of its steps fails. On frozen features it needs none."""

from typing import NamedTuple

import numpy as np
import torch

from fedgeom.evaluation import metrics
from fedgeom.pipeline.partition import Partition
from fedgeom.stats import vmf
from fedgeom.stats.gmm import low_posterior

STEPS, BATCH_SIZE, CLUSTERS, CONCENTRATION = 400, 64, 10, 5.0


class Detector(NamedTuple):
    """The published detector, with the changes that are switched on."""

    centred: bool = False
    """Subtract the mean embedding first, as `fedrg` does on frozen embeddings."""
    counts_all_rows: bool = False
    """Estimate β from every row, and not only from those that the detector itself called clean."""
    true_clusters: bool = False
    """Hold the clusters at the true classes' means. No real detector could, so this is only a diagnosis."""

    def scores(self, partition: Partition, seed: int) -> dict[str, float]:
        """Update each site's mixture batch by batch, as the official code does, and then judge all its rows."""
        x, y = torch.tensor(partition.train.x), torch.tensor(partition.labels)
        z, rng = vmf.unit(x - x.mean(0) if self.centred else x), np.random.default_rng(seed)
        sites, fixed = list(partition.rows.values()), {}
        starts = torch.from_numpy(rng.standard_normal((len(sites), CLUSTERS, z.shape[1]), np.float32))
        each = [vmf.initial_mixture(start, len(partition.classes), CONCENTRATION) for start in starts]
        mixture = {name: torch.stack([own[name] for own in each]) for name in each[0]}
        if self.true_clusters:
            means = torch.stack([z[partition.truth == label].mean(0) for label in range(CLUSTERS)])
            fixed = {"directions": vmf.unit(means).expand_as(starts)}
        for batch in torch.from_numpy(np.stack([rng.choice(rows, (STEPS, BATCH_SIZE)) for rows in sites], 1)):
            gamma, _, clean = judge(mixture | fixed, z[batch], y[batch])
            mixture = vmf.updated(mixture, z[batch], gamma, y[batch], (clean | self.counts_all_rows).float()) | fixed

        disagreement, flagged = torch.zeros(len(y)), torch.zeros(len(y), dtype=torch.bool)
        for place, rows in enumerate(sites):
            own = {name: values[place] for name, values in mixture.items()}
            _, disagreement[rows], clean = judge(own, z[rows], y[rows])
            flagged[rows] = ~clean
        found = metrics.detection(partition.labels != partition.truth, flagged.numpy(), disagreement.numpy())
        return {"auc": found["auc"], "flagged_share": flagged.float().mean().item()}


DETECTORS = {
    "As in the official code": Detector(),
    "Centred embeddings": Detector(centred=True),
    "Centred, clusters at the true class means": Detector(centred=True, true_clusters=True),
    "β from all rows": Detector(counts_all_rows=True),
}


def judge(mixture: dict[str, torch.Tensor], z: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return the rows' responsibilities, their scores 1 − P, and whether each is called clean."""
    ones = torch.ones(y.shape)
    gamma = vmf.responsibilities(mixture, z, ones)
    disagreement = 1 - vmf.label_agreement(mixture, gamma, y)
    return gamma, disagreement, low_posterior(disagreement, ones) >= 0.5
