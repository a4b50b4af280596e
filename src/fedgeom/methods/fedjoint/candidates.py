"""The models that fedjoint fits side by side, and how their out-of-fold scores decide among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedgeom.core.record import Record

# All margins are in nats a row.
_PENALTY_MARGIN = 0.025
"""The score is that of noisy labels, which a blunter head often predicts better than a truer one."""
_CONDITIONAL_MARGIN, _CONDITIONAL_MARGIN_IF_NOISY = 0.02, 0.008
"""Where sites share no class, the conditional form cannot tell their classes apart, yet wins by a hair.
The joint form drifts toward predicting the site only as far as wrong labels leave it room to."""
_CONFUSION_MARGIN, _CONFUSION_MARGIN_IF_NO_BLUNDERS = 0.008, 0.025
"""Confusions also explain away clean rows that are merely hard. They need a clear win unless some labels
are wrong beyond doubt, for where people blunder they also confuse."""
FEWEST_BLUNDERS, _MANY_BLUNDERS = 0.003, 0.1
"""Shares of the rows."""
_HOPELESS = 0.05
UNRECOGNISED = 0.5
"""With less recognition, confusions between labels cannot be told from confusions between images."""


class Candidate(NamedTuple):
    likelihood: str
    errors: str
    penalty: float

    @property
    def name(self) -> str:
        return f"{self.likelihood} {self.errors} {self.penalty}"


@dataclass(frozen=True)
class Contest:
    """Every kind of model opens at the first penalty. Halfway, the hopeless leave, and the leader tries the others."""

    likelihoods: Sequence[str]
    errors: Sequence[str]
    penalties: Sequence[float]

    def named(self, name: str) -> Candidate:
        likelihood, errors, penalty = name.split()
        return Candidate(likelihood, errors, float(penalty))

    def parent(self, candidate: Candidate) -> Candidate:
        return candidate._replace(penalty=self.penalties[0])

    def openers(self) -> list[Candidate]:
        return [Candidate(form, errors, self.penalties[0]) for form in self.likelihoods for errors in self.errors]

    def finalists(self, scores: Mapping[str, Record]) -> list[Candidate]:
        def is_hopeful(own: Candidate) -> bool:
            rival = self._best_errors(own.likelihood, scores)
            return scores[rival.name][own.likelihood] - scores[own.name][own.likelihood] < _HOPELESS

        leader = self.winner(scores)
        return [*filter(is_hopeful, self.openers()), *(leader._replace(penalty=own) for own in self.penalties[1:])]

    def winner(self, scores: Mapping[str, Record]) -> Candidate:
        best = [self._best_errors(form, scores) for form in self.likelihoods]
        gain = scores[best[-1].name]["conditional"] - scores[best[0].name]["conditional"]
        is_noisy = scores[best[0].name]["blunders"] >= _MANY_BLUNDERS
        kind = best[-1] if gain > (_CONDITIONAL_MARGIN_IF_NOISY if is_noisy else _CONDITIONAL_MARGIN) else best[0]
        return max(
            (own for penalty in self.penalties if (own := kind._replace(penalty=penalty)).name in scores),
            key=lambda own: scores[own.name][own.likelihood] + _PENALTY_MARGIN * (own == kind),
        )

    def _best_errors(self, form: str, scores: Mapping[str, Record]) -> Candidate:
        entered = [own for own in self.openers() if own.likelihood == form and own.name in scores]
        scattered, confusions = scores[entered[0].name], scores[entered[-1].name]
        margin = _CONFUSION_MARGIN if scattered["blunders"] >= FEWEST_BLUNDERS else _CONFUSION_MARGIN_IF_NO_BLUNDERS
        gain = confusions["conditional"] - scattered["conditional"]
        return entered[-1] if gain > margin and confusions["recognition"] >= UNRECOGNISED else entered[0]
