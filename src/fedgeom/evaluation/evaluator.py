"""The evaluator, with which a trainer scores models on held-out data. No method can reach it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev

from fedgeom.core.record import Record
from fedgeom.data.dataset import Dataset, concatenate
from fedgeom.evaluation import metrics
from fedgeom.models.classifier import Classifier
from fedgeom.stats.abstention import DEFAULT_RATE, DOUBTS
from fedgeom.utils.lazy import np

_ROUND_SCORES = {"test": "accuracy", "validation": "validation_accuracy"}
_LAST_ROUNDS = 10


class Evaluator:
    """Scores models on the test and validation data.

    Its functions take `models`, which holds the shared model under None, or each site's personal model under its name.

    Args:
        classes: The model's classes. The data may have others too, whose rows all count as errors.
        held_out: The data under the roles `test` and `validation`, either of which may be missing. Any other
            entries are single sites' test data, which together stand in for a missing `test`.
    """

    def __init__(self, classes: Sequence[str], held_out: Mapping[str, Dataset]) -> None:
        by_site = [data for role, data in held_out.items() if role not in _ROUND_SCORES]
        held_out = {role: data for role, data in held_out.items() if role in _ROUND_SCORES}
        self._held_out = held_out = (
            {"test": concatenate(by_site)} if by_site and "test" not in held_out else {}
        ) | held_out
        numbers = {name: number for number, name in enumerate(classes)}
        self._truth = {
            role: np.array([numbers.setdefault(name, len(numbers)) for name in data.text["label"]])
            for role, data in held_out.items()
        }
        self._names = list(numbers)

    def round_scores(self, models: Mapping[str | None, Classifier]) -> Record:
        """Return the accuracy on each held-out set, for one line of rounds.jsonl."""
        scores = {}
        for role in self._held_out:
            rows, probabilities = self._predict(models, role)
            predicted = next(iter(models.values())).decide(probabilities)
            scores[_ROUND_SCORES[role]] = metrics.accuracy(self._truth[role][rows], predicted)
        return scores

    def final_scores(self, models: Mapping[str | None, Classifier], rounds: Sequence[Record]) -> Record:
        """Return all the figures of summary.json by role. `rounds` holds the `round_scores` of the whole run."""
        scores = {role: self._scores(models, role) for role in self._held_out}
        rounds = [entry for entry in rounds if entry.keys() & _ROUND_SCORES.values()]  # Stage I has none.
        for role, figures in scores.items():
            key = _ROUND_SCORES[role]
            history = [entry[key] for entry in rounds]
            figures["max_accuracy"] = max([figures["accuracy"], *history])
            if last := [entry[key] for entry in rounds[-_LAST_ROUNDS:] if entry["stage"] == rounds[-1]["stage"]]:
                figures |= {"last_rounds_accuracy": fmean(last), "last_rounds_std": pstdev(last)}
        if len(scores) == len(_ROUND_SCORES) and rounds:
            best = max(rounds, key=lambda entry: entry["validation_accuracy"])
            scores["validation"]["best_round"] = best["round"]
            scores["test"]["accuracy_at_best_validation"] = best["accuracy"]
        return scores

    def test_scores(self, model: Classifier) -> Record:
        """Return a saved model's figures on the test data, with what it would mark if it were asked to abstain."""
        scores = self._scores({None: model}, "test")
        if not model.can_abstain:
            return scores
        x = self._held_out["test"].x
        doubts, right = model.doubts(x, DEFAULT_RATE), model.decide(model.probabilities(x)) == self._truth["test"]
        marked = {doubt: float(np.mean(doubts == doubt)) for doubt in DOUBTS if doubt}
        accuracy = float(right[doubts == ""].mean()) if "" in doubts else None
        return scores | {"abstention": {"rate": DEFAULT_RATE, **marked, "accuracy": accuracy}}

    def tallies(self, models: Mapping[str | None, Classifier]) -> Record:
        """Return the counts that a report draws, for the test data or else the validation data.

        The confusion matrix is a list of [true class, predicted class, rows], and `domains` has each domain's rows.
        """
        role = next((role for role in _ROUND_SCORES if role in self._held_out), None)
        if role is None:
            return {}
        rows, probabilities = self._predict(models, role)
        pairs = np.stack([self._truth[role][rows], next(iter(models.values())).decide(probabilities)], axis=1)
        confusion = np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()
        domains = Counter(self._held_out[role].text.get("domain", ()))
        return {"held_out": {"role": role, "classes": self._names, "confusion": confusion, "domains": dict(domains)}}

    def by_site(self, models: Mapping[str | None, Classifier]) -> Record:
        """Return the test accuracy of each personal model: on its site's domain, or without one on every row."""
        data, scores = self._held_out["test"], {}
        for site, model in models.items():
            in_domain = data.text.get("domain", np.full(len(data), "")) == site
            rows = in_domain if in_domain.any() else ~in_domain
            scores[str(site)] = metrics.accuracy(
                self._truth["test"][rows], model.decide(model.probabilities(data.x[rows]))
            )
        return scores

    def neighbour_scores(self, model: Classifier, x: np.ndarray, y: np.ndarray) -> Record:
        """Return the accuracy, by role, of nearest neighbours in the model's features among the rows `x` and `y`."""
        if not self._held_out:
            return {}
        known = model.represent(x)
        return {
            role: metrics.accuracy(self._truth[role], metrics.by_neighbours(known, y, model.represent(data.x)))
            for role, data in self._held_out.items()
        }

    def _predict(self, models: Mapping[str | None, Classifier], role: str) -> tuple[np.ndarray, np.ndarray]:
        """Return row numbers and their probabilities. Personal models divide the rows by domain, or else in turn."""
        data, sites = self._held_out[role], list(models)
        turns = np.arange(len(data)) % len(sites)
        if len(sites) == 1:
            return np.arange(len(data)), models[sites[0]].probabilities(data.x)
        places = {site: place for place, site in enumerate(sites)}
        owners = np.array([places.get(*pair) for pair in zip(data.text.get("domain", turns), turns, strict=True)])
        parts = [(np.flatnonzero(owners == place), models[site]) for site, place in places.items()]
        parts = [(rows, model) for rows, model in parts if len(rows)]
        probabilities = [model.probabilities(data.x[rows]) for rows, model in parts]
        return np.concatenate([rows for rows, _ in parts]), np.concatenate(probabilities)

    def _scores(self, models: Mapping[str | None, Classifier], role: str) -> Record:
        rows, probabilities = self._predict(models, role)
        data, truth, model = self._held_out[role], self._truth[role][rows], next(iter(models.values()))
        predicted = model.decide(probabilities)
        balanced = model.decide(probabilities / model.weights["class_shares"].double().numpy(), balanced=True)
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
            scores |= metrics.by_domain(truth, predicted, data.text["domain"][rows])
        if threshold := model.threshold:
            positive = threshold.positive
            scores |= {"positive": model.classes[positive], "threshold": threshold.value}
            scores |= metrics.binary(truth == positive, predicted == positive, probabilities[:, positive])
        return scores
