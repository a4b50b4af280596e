"""Scores models on held-out data, out of every method's reach."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fedgeom.core.record import Record
from fedgeom.data.dataset import Dataset
from fedgeom.lazy import np
from fedgeom.models.saved import Classifier
from fedgeom.report import metrics

_ROUND_SCORES = {"test": "accuracy", "validation": "validation_accuracy"}


class Evaluator:
    def __init__(self, classes: Sequence[str], held_out: Mapping[str, Dataset]) -> None:
        """`held_out` may have `test` and `validation`. A class that nobody trains on is never predicted."""
        self._held_out = held_out
        numbers = {name: number for number, name in enumerate(classes)}
        self._truth = {
            role: np.array([numbers.setdefault(name, len(numbers)) for name in data.text["label"]])
            for role, data in held_out.items()
        }
        self._names = list(numbers)

    def round_scores(self, model: Classifier) -> Record:
        return {
            _ROUND_SCORES[role]: metrics.accuracy(self._truth[role], model.decide(model.probabilities(data.x)))
            for role, data in self._held_out.items()
        }

    def final_scores(self, model: Classifier, rounds: Sequence[Record]) -> Record:
        scores = {role: self._scores(model, role) for role in self._held_out}
        for role, own in scores.items():
            own["max_accuracy"] = max([own["accuracy"], *(each[_ROUND_SCORES[role]] for each in rounds)])
        if len(scores) == len(_ROUND_SCORES) and rounds:
            best = max(rounds, key=lambda each: each["validation_accuracy"])
            scores["validation"]["best_round"] = best["round"]
            scores["test"]["accuracy_at_best_validation"] = best["accuracy"]
        return scores

    def _scores(self, model: Classifier, role: str) -> Record:
        data, truth = self._held_out[role], self._truth[role]
        probabilities = model.probabilities(data.x)
        predicted = model.decide(probabilities)
        balanced = model.decide(model.probabilities(data.x, balanced=True), balanced=True)
        scores = {
            "samples": len(truth),
            **metrics.classification(truth, predicted),
            **metrics.by_class(truth, predicted, self._names),
            "balanced_prediction": {
                "accuracy": metrics.accuracy(truth, balanced),
                **metrics.by_class(truth, balanced, self._names),
            },
        }
        if "domain" in data.text:
            scores |= metrics.by_domain(truth, predicted, data.text["domain"])
        if threshold := model.threshold:
            positive = threshold.positive
            scores |= {"positive": model.classes[positive], "threshold": threshold.value}
            scores |= metrics.binary(truth == positive, predicted == positive, probabilities[:, positive])
        return scores
