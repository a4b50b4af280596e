"""The models that fedjoint fits side by side, and how `fit.py` chooses among them by their out-of-fold scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedgeom.core.record import Record
from fedgeom.stats.constants import FEDJOINT


class Candidate(NamedTuple):
    """One model: a form of the likelihood, a kind of noise, and the strength of the L2 penalty."""

    likelihood: str
    errors: str
    penalty: float

    @property
    def name(self) -> str:
        """The candidate's key in records and messages."""
        return f"{self.likelihood} {self.errors} {self.penalty}"


@dataclass(frozen=True)
class Selection:
    """The candidates of a run, and the rules for choosing among them.

    Every kind of model starts at the first penalty. Halfway, those that trail are dropped, and the leader is also tried
    at the other penalties. `scores` always holds each candidate's pooled scores per row, by its name.
    """

    likelihoods: Sequence[str]
    errors: Sequence[str]
    penalties: Sequence[float]

    def named(self, name: str) -> Candidate:
        """Return the candidate that has this name."""
        likelihood, errors, penalty = name.split()
        return Candidate(likelihood, errors, float(penalty))

    def parent(self, candidate: Candidate) -> Candidate:
        """Return the initial candidate whose state this one takes over halfway."""
        return candidate._replace(penalty=self.penalties[0])

    def initial(self) -> list[Candidate]:
        """Return the candidates of the first half."""
        return [Candidate(form, errors, self.penalties[0]) for form in self.likelihoods for errors in self.errors]

    def finalists(self, scores: Mapping[str, Record]) -> list[Candidate]:
        """Return the candidates of the second half."""

        def is_hopeful(candidate: Candidate) -> bool:
            form = candidate.likelihood
            return (
                scores[self._best_errors(form, scores).name][form] - scores[candidate.name][form]
                < FEDJOINT.elimination_margin
            )

        leader = self.winner(scores)
        return [*filter(is_hopeful, self.initial()), *(leader._replace(penalty=other) for other in self.penalties[1:])]

    def winner(self, scores: Mapping[str, Record]) -> Candidate:
        """Return the simplest candidate that no other beats by its margin."""
        best = [self._best_errors(form, scores) for form in self.likelihoods]
        gain = scores[best[-1].name]["conditional"] - scores[best[0].name]["conditional"]
        is_noisy = scores[best[0].name]["blunders"] >= FEDJOINT.many_confident_errors
        kind = (
            best[-1]
            if gain > (FEDJOINT.conditional_margin_if_noisy if is_noisy else FEDJOINT.conditional_margin)
            else best[0]
        )
        return max(
            (each for penalty in self.penalties if (each := kind._replace(penalty=penalty)).name in scores),
            key=lambda each: scores[each.name][each.likelihood] + FEDJOINT.penalty_margin * (each == kind),
        )

    def _best_errors(self, form: str, scores: Mapping[str, Record]) -> Candidate:
        entered = [each for each in self.initial() if each.likelihood == form and each.name in scores]
        scattered, confusions = scores[entered[0].name], scores[entered[-1].name]
        margin = (
            FEDJOINT.confusion_margin
            if scattered["blunders"] >= FEDJOINT.few_confident_errors
            else FEDJOINT.confusion_margin_if_clean
        )
        gain = confusions["conditional"] - scattered["conditional"]
        return entered[-1] if gain > margin and confusions["recognition"] >= FEDJOINT.unrecognised else entered[0]
