"""The models that fedjoint fits side by side, and how `fit.py` chooses among them by their out-of-fold scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedgeom.core.record import Record
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import noise_rate
from fedgeom.stats.noise_level import task_rate
from fedgeom.utils.lazy import torch

UNIFORM, CLASS_CONDITIONAL = "scattered", "confusions"
"""The kinds of noise, as settings and stored records name them."""


class Candidate(NamedTuple):
    """One model: a form of the likelihood, a kind of noise, and the strength of the L2 penalty."""

    likelihood: str
    errors: str
    penalty: float

    @classmethod
    def named(cls, name: str) -> Candidate:
        """Return the candidate that has this name."""
        likelihood, errors, penalty = name.split()
        return cls(likelihood, errors, float(penalty))

    @property
    def name(self) -> str:
        """The candidate's key in records and messages."""
        return f"{self.likelihood} {self.errors} {self.penalty}"


def score_sums(scores: Mapping[str, torch.Tensor], groups: torch.Tensor) -> Record:
    """Return the sums from which `Comparison` finds means and paired standard errors.

    `scores` has each candidate's joint and conditional score of each row, shaped (2, row). For each candidate, the
    result has their `total`, and their 2×2 `products` with those of every candidate. `groups` numbers the rows' groups
    from 0. The rows of one, such as copies, are added up first, since they are not independent.
    """
    stacked = torch.zeros(len(scores), 2, len(groups)).index_add_(2, groups, torch.stack([*scores.values()])).double()
    products = torch.einsum("air,bjr->abij", stacked, stacked)
    return {
        name: {"total": totals, "products": dict(zip(scores, with_others, strict=True))}
        for name, totals, with_others in zip(scores, stacked.sum(2), products, strict=True)
    }


@dataclass(frozen=True)
class Comparison:
    """Paired comparisons of candidates over all rows, in standard errors."""

    entries: Mapping[str, Record]
    """For each candidate's name, the pooled `score_sums` as `scores`, and its pooled `estimates`."""

    @cached_property
    def weights(self) -> torch.Tensor:
        """The weights of the joint and the conditional score in the one by which candidates are compared.

        The joint score suits a model that is not told the site. But wrong labels let a candidate raise it by turning
        classes into sites, so its weight falls from 1 as the rate of noise rises above what counts as clean.
        """
        best = max(self.entries.values(), key=lambda entry: float(entry["scores"]["total"][1]))
        joint = FEDJOINT.clean_rate / (FEDJOINT.clean_rate + _rate(best))
        return torch.tensor([joint, 1 - joint], dtype=torch.float64)

    @cached_property
    def best(self) -> str:
        """The name of the candidate with the highest score."""
        return max(self.entries, key=lambda name: float(self.entries[name]["scores"]["total"] @ self.weights))

    def is_within(self, name: str, standard_errors: float) -> bool:
        """Return whether a candidate trails the best by at most so many standard errors of their difference."""
        best, other = (self.entries[each]["scores"] for each in (self.best, name))
        squares = best["products"][self.best] - 2 * best["products"][name] + other["products"][name]
        gain = self._lead_over(name)
        return name == self.best or bool(
            gain <= standard_errors * self._error(gain, self.weights @ squares @ self.weights)
        )

    def gap(self, name: str) -> float:
        """Return how far a candidate trails the best, in nats for each row."""
        return float(self._lead_over(name) / self._rows)

    def has_signal(self, name: str) -> bool:
        """Return whether a candidate beats the label counts alone by one standard error, in either score."""
        scores = self.entries[name]["scores"]
        error = self._error(scores["total"], scores["products"][name].diag())
        return bool((scores["total"] > FEDJOINT.to_win * error).any())

    def _lead_over(self, name: str) -> torch.Tensor:
        best, other = (self.entries[each]["scores"]["total"] for each in (self.best, name))
        return (best - other) @ self.weights

    def _error(self, total: torch.Tensor, squares: torch.Tensor) -> torch.Tensor:
        """Return the standard error of a sum over the rows, given the sum of its terms' squares."""
        return (squares - total.square() / self._rows).clamp(min=0).sqrt()

    @property
    def _rows(self) -> torch.Tensor:
        return self.entries[self.best]["estimates"]["counts"].sum()


@dataclass(frozen=True)
class Selection:
    """The candidates of a run. Each list is in the order of preference."""

    likelihoods: Sequence[str]
    errors: Sequence[str]
    penalties: Sequence[float]

    def initial(self) -> list[Candidate]:
        """Return every kind of model at the first penalty."""
        return [Candidate(form, errors, self.penalties[0]) for form in self.likelihoods for errors in self.errors]

    def narrowed(self, entries: Record) -> Record:
        """Return the entries without those that trail beyond doubt, and with new ones at other penalties."""
        has_searched = len({Candidate.named(name).penalty for name in entries}) > 1
        sources = self._after_search(entries) if has_searched else self._before_search(entries)

        def taken_over(entry: Record) -> Record:
            products = {name: entry["scores"]["products"][source] for name, source in sources.items()}
            return entry | {"scores": entry["scores"] | {"products": products}}

        return {name: taken_over(entries[source]) for name, source in sources.items()}

    def winner(self, entries: Record) -> Candidate:
        """Return the most preferred candidate that is within one standard error of the best."""
        entries = _without_mimicry(entries)
        comparison = Comparison(entries)
        close = [Candidate.named(name) for name in entries if comparison.is_within(name, FEDJOINT.to_win)]
        return min(close, key=self._preference)

    def _before_search(self, entries: Record) -> dict[str, str]:
        """Return the `_sources` of the candidates with which the penalties are searched.

        Class-conditional noise leads early, since it absorbs the bias of heads that have not converged. With many rows
        even a tiny lead is beyond doubt, so the first kind of noise stays as long as it can still catch up.
        """
        kept = self._hopeful(entries, FEDJOINT.closable_gap)
        return _sources(kept, self._judge(entries, kept), self.penalties)

    def _after_search(self, entries: Record) -> dict[str, str]:
        """Return the `_sources` of the candidates that go on once several penalties have been tried.

        Kinds of noise are compared at one penalty, since a blunter head can predict wrong labels as well as a truer
        kind does. If the first kind trails beyond doubt there, its choice of a penalty means nothing either. Wrong
        labels call for a stronger penalty than clean ones, so the list is extended by one step if its end leads.
        """
        kept = self._hopeful(entries)
        if not (judge := self._judge(entries, kept)):
            return _sources(kept)
        alike = {name: entry for name, entry in entries.items() if Candidate.named(name).penalty == self.penalties[0]}
        if better := self._of_a_better_kind(entries, alike):
            is_plausible = any(map(self._is_of_first_kind, self._hopeful(alike)))
            return _sources(self._hopeful(better), judge if is_plausible else None)
        return _sources(kept, judge, [3 * judge.penalty] if judge.penalty == max(self.penalties) else [])

    def _judge(self, entries: Record, names: Sequence[str]) -> Candidate | None:
        """Return the one among these candidates whose penalty the others should try, if there is one.

        It has the first kind of noise. Class-conditional noise would absorb the bias of a head that is too blunt.
        """
        judges = {name: entries[name] for name in names if self._is_of_first_kind(name)}
        return self.winner(judges) if judges else None

    def _of_a_better_kind(self, entries: Record, alike: Record) -> Record:
        """Return the entries of another kind of noise than the first, if that kind wins among those that are alike.

        The first kind stays if it finds the labels clean, as the other may then have explained only hard rows. But all
        sites have hard rows, so they do not explain errors that most sites are free of.
        """
        if not alike or self._is_of_first_kind(winner := self.winner(alike).name):
            return {}
        if _is_clean_if_uniform(entries) and _has_errors_at_most_sites(entries[winner]):
            return {}
        return {name: entry for name, entry in entries.items() if not self._is_of_first_kind(name)}

    def _hopeful(self, entries: Record, closable_gap: float = 0) -> list[str]:
        """Return the candidates that may still win. Forms learn at different speeds, so each is judged by itself."""
        hopeful = []
        for form in self.likelihoods:
            if rivals := {name: entry for name, entry in entries.items() if Candidate.named(name).likelihood == form}:
                comparison, leader = Comparison(rivals), self.winner(rivals).name
                hopeful += [
                    name
                    for name in rivals
                    if name == leader
                    or comparison.is_within(name, FEDJOINT.beyond_doubt)
                    or (self._is_of_first_kind(name) and comparison.gap(name) < closable_gap)
                ]
        return hopeful

    def _is_of_first_kind(self, name: str) -> bool:
        return Candidate.named(name).errors == self.errors[0]

    def _preference(self, candidate: Candidate) -> tuple[int, ...]:
        penalties = [*self.penalties, candidate.penalty]
        choices: tuple[Sequence[object], ...] = (self.likelihoods, self.errors, penalties)
        return tuple(among.index(choice) for among, choice in zip(choices, candidate, strict=True))


def _sources(kept: Sequence[str], judge: Candidate | None = None, penalties: Sequence[float] = ()) -> dict[str, str]:
    """Return the name of each candidate that goes on, with that of the entry from which it starts.

    The kept candidates also try the judge's penalty, and the judge tries the further `penalties`.
    """
    sources = {}
    if judge:
        sources = {Candidate.named(name)._replace(penalty=judge.penalty).name: name for name in kept}
        sources |= {judge._replace(penalty=penalty).name: judge.name for penalty in penalties}
    return sources | {name: name for name in kept}


def _without_mimicry(entries: Record) -> Record:
    """Leave out the candidates whose class-conditional noise hard rows could mimic, if uniform noise finds none."""
    if not _is_clean_if_uniform(entries):
        return entries
    return {
        name: entry
        for name, entry in entries.items()
        if Candidate.named(name).errors == UNIFORM or _rate(entry) > FEDJOINT.mimicked_rate
    }


def _is_clean_if_uniform(entries: Record) -> bool:
    """Return whether there are candidates with uniform noise, and all of them find the labels clean."""
    rates = [_rate(entry) for name, entry in entries.items() if Candidate.named(name).errors == UNIFORM]
    return bool(rates) and max(rates) < FEDJOINT.clean_rate


def _has_errors_at_most_sites(entry: Record) -> bool:
    """Return whether the rate of noise that most sites share is at least half of that over all rows."""
    estimates = entry["estimates"]
    return task_rate(estimates["evidence"], len(estimates["counts"])) >= _rate(entry) / 2


def _rate(entry: Record) -> float:
    return noise_rate(entry["estimates"]["counts"])
