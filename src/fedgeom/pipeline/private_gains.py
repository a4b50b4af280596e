"""What `gains.py` needs to adapt a differentially private model, whose run has no cross-validation to provide it.

The site computes it from its exact rows once the run is over. Nothing is sent, so it costs no privacy budget, but the
adapted model is not private.
"""

from __future__ import annotations

from dataclasses import replace

from fedgeom.config.privacy import PrivacySettings
from fedgeom.config.run import RunSettings
from fedgeom.core.samples import Audit, Samples
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.fedjoint.cross_validation import OutOfFold
from fedgeom.methods.fedjoint.folds import FOLDS, folds_of
from fedgeom.methods.recipe import Recipe
from fedgeom.models.classifier import Classifier
from fedgeom.models.heads import Head
from fedgeom.models.network import CLASSIFIER
from fedgeom.stats import abstention
from fedgeom.utils.lazy import torch

NOT_PRIVATE = (
    "Only the shared model is differentially private. A site's adapted model, audit and report come from its exact "
    "data, so keep them at the site."
)


def in_place_of_folds(model: Classifier, samples: Samples, audit: Audit) -> OutOfFold:
    """Return a stand-in for the cross-validation, without distances.

    The one private layer serves for every fold. It has seen all rows, so it looks a little better on them than it is.
    """
    x, y = model.represent(samples.x.numpy()), samples.y[:, None]
    layer = torch.column_stack([model.weights[name] for name in CLASSIFIER])
    other_classes = model.logits(x).scatter(1, y, -torch.inf).softmax(1)
    posterior = (other_classes * audit.p_wrong[:, None]).scatter(1, y, 1 - audit.p_wrong[:, None])
    counts = torch.zeros(len(layer), len(layer)).index_add_(0, samples.y, posterior * ~samples.certain[:, None])
    return OutOfFold(layer.expand(FOLDS, -1, -1), folds_of(samples), torch.empty(0), 1 - audit.p_wrong, counts)


def abstaining(model: Classifier, samples: Samples, logits: torch.Tensor) -> Classifier:
    """Return the model with thresholds from the site's rows and their out-of-fold `logits`, if there are enough."""
    if len(samples) < abstention.FEWEST_ROWS:
        return model
    x = model.represent(samples.x.numpy())
    variances, directions = torch.linalg.eigh(x.T @ x / len(x))
    metric = abstention.metric(directions, variances.clamp(min=0))
    distances = abstention.leave_one_out(abstention.distances(x, metric), len(x))
    thresholds = abstention.thresholds(abstention.histograms(abstention.scores(distances, logits)))
    return replace(model, weights=model.weights | metric | {abstention.THRESHOLDS: thresholds})


def without_privacy(run: RunSettings, task: Task, model: Classifier) -> tuple[RunSettings, Task, Classifier]:
    """Return the three as they are for ordinary fedjoint, since a site that trains alone has no need of noise."""
    run, task = (
        replace(run, recipe=Recipe(FedJoint()), model=Head(), privacy=PrivacySettings()),
        replace(task, model=Head()),
    )
    return run, task, replace(model, architecture=task.model, network=task.network)
