"""What each site gains: a model adapted to it, and its accuracy alone, with the shared model and with the adapted one.

All of it is computed after training, from what one site holds, and nothing is sent. `LocalTrainer` calls `gain_at` for
every site, and a real site calls it for itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from fedgeom.config.run import RunSettings
from fedgeom.core.closing import audit_in
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import UNREVIEWED, Audit, Samples
from fedgeom.core.stage import local_weights, model_of
from fedgeom.data.dataset import Dataset
from fedgeom.data.synthetic.splits import ByColumn
from fedgeom.evaluation import site_accuracy
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.fedjoint.cross_validation import CrossValidation, OutOfFold
from fedgeom.methods.fedjoint.folds import folds_of
from fedgeom.models.classifier import Classifier
from fedgeom.models.network import CLASSIFIER, class_shares
from fedgeom.pipeline import private_gains
from fedgeom.pipeline.in_memory import run_stages
from fedgeom.pipeline.partition import Partition
from fedgeom.stats import abstention, adaptation
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

_IMPOSSIBLE = -1e4
"""The logit of a class that a site has never seen, in its model alone."""
_MOST_WORK, _ROWS_PER_SITE, _SHORT_EXCHANGES = 15_000, 1000, 8
"""Beyond so much work in rows, of which a site's overhead counts as 1,000, the fits alone take fewer exchanges. In full
they would nearly double the time of a large run."""
_CORRECT_PSEUDO_COUNT = 0.1
"""It makes the labels of a class with no rows count as right."""


class Gain(NamedTuple):
    """One site's results beyond the shared model. Either may be missing."""

    model: Classifier | None
    """The model adapted to the site."""
    accuracy: Record | None
    """The entry `accuracy` of the site in summary.json."""

    @property
    def entry(self) -> Record:
        """What it adds to the site's entry in summary.json."""
        return {"accuracy": self.accuracy} if self.accuracy else {}


class _Validated(NamedTuple):
    """A model, with logits for each of the site's rows from its fit without that row's fold."""

    model: Classifier
    logits: torch.Tensor
    layers: torch.Tensor | None = None
    """Those fits' last layers, if they may be added to the shared model's."""


def gain_at(
    run: RunSettings, task: Task, partition: Partition, site: str, memory: Mapping[str, Record], model: Classifier
) -> Gain:
    """Adapt the model to one site, and compare it with the shared model and with what the site would have alone.

    That needs fedjoint on frozen features, in its ordinary or its private form. Otherwise `model` alone is scored.

    Args:
        run: The run's settings.
        task: What every party knows of the run.
        partition: Holds the rows that the site trained on, and any test data, which is only scored on.
        site: The site's name.
        memory: The site's memory at the end of the run.
        model: The shared model, or the site's personal one.
    """
    # Sites that are dealt at random differ only by chance, so a study does not pay for this unless it asks.
    by_default = run.split is None or isinstance(run.split, ByColumn)
    if not (by_default if run.report.gains is None else run.report.gains):
        return Gain(None, None)
    test = partition.test_of(site)
    if run.privacy.epsilon is not None and (audit := audit_in(memory)):
        return _private_gain(run, task, partition.samples(site), audit, model, test)
    if (kept := OutOfFold.kept_in(memory)) is None:
        role = "adapted" if local_weights(memory) else "shared"
        return Gain(None, None if test is None else site_accuracy.on_test_data({role: model}, test))

    samples = partition.samples(site)
    transition, x = _transition(kept), model.represent(samples.x.numpy())
    alone = adapted = shared = _Validated(model, adaptation.out_of_fold(x, kept.folds, kept.layers))
    if len(task.sites) > 1:
        alone = _alone(run, task, model, samples)
        adapted, transition = _adapted(run, samples, x, kept, transition, model, alone.layers)
    compared = dict(zip(site_accuracy.MODELS, (alone, shared, adapted), strict=True))
    if test is not None:
        return Gain(
            adapted.model, site_accuracy.on_test_data({name: fit.model for name, fit in compared.items()}, test)
        )
    predicted = {name: fit.model.decide(fit.logits.softmax(1).numpy()) for name, fit in compared.items()}
    known = (tensor.numpy() for tensor in (samples.y, samples.certain, transition.double(), kept.p_right))
    return Gain(adapted.model, site_accuracy.out_of_fold(predicted, *known))


def _private_gain(
    run: RunSettings, task: Task, samples: Samples, audit: Audit, shared: Classifier, test: Dataset | None
) -> Gain:
    """Return the site's own model after a differentially private run, and its accuracy if there is test data.

    The shared model has seen every row, so an estimate from the training rows would overstate the gain.
    """
    kept, x = private_gains.in_place_of_folds(shared, samples, audit), shared.represent(samples.x.numpy())
    best, _ = _adapted(run, samples, x, kept, _transition(kept), shared, None)
    alone = _alone(*private_gains.without_privacy(run, task, shared), samples)
    # The fit alone reads other features, so it cannot be added in. Under heavy noise it is the better model.
    has_fit = alone.layers is not None
    if has_fit and (alone.logits.argmax(1) == samples.y).sum() > (best.logits.argmax(1) == samples.y).sum():
        shares = class_shares(samples.y.bincount(minlength=len(task.classes)))
        best = alone._replace(model=replace(alone.model, weights=alone.model.weights | shares))
    adapted = private_gains.abstaining(best.model, samples, best.logits)
    compared = dict(zip(site_accuracy.MODELS, (alone.model, shared, adapted), strict=True))
    return Gain(adapted, None if test is None else site_accuracy.on_test_data(compared, test))


def _transition(kept: OutOfFold) -> torch.Tensor:
    """Return the probability of each label given each true class at the site, shaped (label, class)."""
    counts = kept.counts + _CORRECT_PSEUDO_COUNT * torch.eye(len(kept.counts))
    return counts / counts.sum(0)


def _adapted(
    run: RunSettings,
    samples: Samples,
    x: torch.Tensor,
    kept: OutOfFold,
    transition: torch.Tensor,
    shared: Classifier,
    alone: torch.Tensor | None,
) -> tuple[_Validated, torch.Tensor]:
    """Return the adapted model, and the site's transition matrix as estimated again with it.

    The model abstains by thresholds from the site's own rows, if there are enough of them.
    """
    settled = torch.nn.functional.one_hot(samples.y, len(shared.classes))
    emission = torch.where(samples.certain[:, None], settled, transition[samples.y])
    models = [kept.layers] if alone is None else [kept.layers, alone]
    layers, noise_share = adaptation.adapt(x, samples.y, kept.folds, models, shared.weights["class_shares"], emission)
    logits, layer = adaptation.out_of_fold(x, kept.folds, layers), layers.mean(0)
    weights = shared.weights | dict(zip(CLASSIFIER, (layer[:, :-1], layer[:, -1]), strict=True))
    weights |= class_shares(kept.counts.sum(0) + settled[samples.certain].sum(0))
    if shared.can_abstain and len(x) >= abstention.FEWEST_ROWS:
        histograms = abstention.histograms(abstention.scores(kept.distances, logits))
        weights[abstention.THRESHOLDS] = abstention.thresholds(histograms)
    else:
        weights = {name: tensor for name, tensor in weights.items() if name not in abstention.TENSORS}
    transition = torch.eye(len(transition)).lerp(transition, noise_share)
    return _Validated(_with_weights(shared, weights, run), logits), transition


def _alone(run: RunSettings, task: Task, shared: Classifier, samples: Samples) -> _Validated:
    """Return what `fedgeom fit` gives for this site by itself, as a model of all the federation's classes."""
    held = torch.cat([samples.y, samples.first_labels]).unique()
    impossible = torch.full((len(task.classes),), _IMPOSSIBLE).index_fill(0, held, 0)
    if len(held) == 1:
        return _commonest_label(shared, samples)

    numbers = torch.full((len(task.classes) + 1,), UNREVIEWED).index_copy(0, held, torch.arange(len(held)))
    reviewed = None if samples.before_review is None else numbers[samples.before_review]  # The last is for UNREVIEWED.
    run = _shortened(run) if len(task.sites) * (len(samples) + _ROWS_PER_SITE) > _MOST_WORK else run
    task = replace(task, sites=("alone",), classes=tuple(task.classes[label] for label in held), domains=None)
    try:
        weights, fitted = _fit(run, task, replace(samples, y=numbers[samples.y], before_review=reviewed))
    except InputError:  # As when its rows are all alike. That must not cost the federation its run.
        return _commonest_label(shared, samples)
    layers = torch.zeros(len(fitted), len(impossible), fitted.shape[2]).index_copy(1, held, fitted)
    layer = layers.mean(0)
    weights |= dict(zip(CLASSIFIER, (layer[:, :-1], layer[:, -1] + impossible), strict=True))
    model = _with_weights(shared, weights, run)
    logits = adaptation.out_of_fold(model.represent(samples.x.numpy()), folds_of(samples), layers) + impossible
    return _Validated(model, logits, _rescaled(layers, weights, shared.weights))


def _commonest_label(shared: Classifier, samples: Samples) -> _Validated:
    """Return the model alone of a site whose own rows allow no fit."""
    bias = samples.y.bincount(minlength=len(shared.classes)).log().clamp(min=_IMPOSSIBLE)
    constant = dict(zip(CLASSIFIER, (0 * shared.weights[CLASSIFIER[0]], bias), strict=True))
    return _Validated(replace(shared, weights=shared.weights | constant), bias.expand(len(samples), -1))


def _shortened(run: RunSettings) -> RunSettings:
    host = cast(FedJoint, run.recipe.host)  # No other method has a cross-validation.
    host = host.model_copy(update={"exchanges": min(host.exchanges, _SHORT_EXCHANGES)})
    return replace(run, recipe=replace(run.recipe, host=host))


def _rescaled(layers: torch.Tensor, old: Tensors, new: Tensors) -> torch.Tensor | None:
    """Return layers for the `old` input scaling as layers for the `new` one, or None if that reads fewer features."""
    width, unread = len(old["input.shift"]), len(new["input.shift"]) - len(old["input.shift"])
    if unread < 0:
        return None
    weights = layers[..., :-1] / old["input.scale"]
    biases = layers[..., -1] + weights @ (new["input.shift"][:width] - old["input.shift"])
    return torch.cat(
        [torch.nn.functional.pad(weights * new["input.scale"][:width], (0, unread)), biases[..., None]], -1
    )


def _fit(run: RunSettings, task: Task, samples: Samples) -> tuple[Tensors, torch.Tensor]:
    """Run the method on the task's one site as far as its cross-validation, and return its weights and fold layers."""
    *stages, cross_validation, _closing = run.recipe.stages(task)
    state, *_ = run_stages(stages, dict.fromkeys(task.sites, samples), run.seed)
    return model_of(stages, state), cast(CrossValidation, cross_validation).layers(state)


def _with_weights(shared: Classifier, weights: Tensors, run: RunSettings) -> Classifier:
    """The shared model's threshold is kept, unless it is the positive class's share, which is now the site's."""
    threshold = shared.threshold
    if threshold and run.decision.threshold == "balanced":
        threshold = replace(threshold, value=float(weights["class_shares"][threshold.positive]))
    return replace(shared, weights=weights, threshold=threshold)
