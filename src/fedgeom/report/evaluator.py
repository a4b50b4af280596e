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

    def round_scores(self, model: Classifier) -> Record:
        return {
            _ROUND_SCORES[role]: metrics.accuracy(truth, self._predict(model, role))
            for role, truth in self._truth.items()
        }

    def final_scores(self, model: Classifier, rounds: Sequence[Record]) -> Record:
        scores = {}
        for role, truth in self._truth.items():
            predicted = self._predict(model, role)
            own = metrics.classification(truth, predicted)
            own["max_accuracy"] = max([own["accuracy"], *(each[_ROUND_SCORES[role]] for each in rounds)])
            if (domains := self._held_out[role].text.get("domain")) is not None:
                own |= metrics.by_domain(truth, predicted, domains)
            scores[role] = {"samples": len(truth), **own}
        if len(scores) == len(_ROUND_SCORES) and rounds:
            best = max(rounds, key=lambda each: each["validation_accuracy"])
            scores["validation"]["best_round"] = best["round"]
            scores["test"]["accuracy_at_best_validation"] = best["accuracy"]
        return scores

    def _predict(self, model: Classifier, role: str) -> np.ndarray:
        return model.logits(self._held_out[role].x).argmax(1).numpy()
