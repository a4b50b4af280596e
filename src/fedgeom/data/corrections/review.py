"""Matches corrections to the rows that they name. `pipeline/partition.py` applies the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedgeom.data.columns import NUMBERS_HASH
from fedgeom.data.corrections.reading import DECISIONS, Correction, Verdict, hash_text
from fedgeom.data.corrections.spreadsheet_names import Names, looks_like_a_date
from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.groups import rows_by_value
from fedgeom.data.names import loosely, tidy
from fedgeom.utils.errors import InputError, nearest, quote_names
from fedgeom.utils.lazy import np

_MOST_SHOWN = 20


class Decision(NamedTuple):
    """What a reviewer decided about one row."""

    verdict: Verdict
    label: int = -1
    """The class number if the row is settled, and otherwise -1."""


@dataclass(frozen=True)
class Review:
    """All decisions about a data set that has `size` rows."""

    decisions: Mapping[int, Decision]
    """The decisions, by row number in the training data."""
    size: int
    warnings: Sequence[str] = ()

    @classmethod
    def of(
        cls, corrections: Sequence[Correction], train: Dataset, classes: Sequence[str], renames: Mapping[str, object]
    ) -> Review:
        """Match the corrections to the rows of `train`, whose classes were renamed by `renames`.

        If any correction cannot be applied, none is: an `InputError` lists the faults by file and line.
        """
        matcher, faults = _Matcher(train, classes, renames), []
        for correction in corrections:
            try:
                matcher.add(correction)
            except _FaultError as fault:
                faults.append(f"{correction.place}: {fault}")
        if faults:
            count = f"{len(faults):,} of {len(corrections):,} corrections cannot be applied, so none was."
            raise InputError(count + " Mend or remove those rows.", faults[:_MOST_SHOWN] + _more(faults))
        review = cls(
            {row: decision for row, (decision, _) in sorted(matcher.decided.items())}, len(train), matcher.warnings
        )
        if emptied := [site for site, rows in matcher.sites.items() if review.excluded[rows].all()]:
            raise InputError(f"The corrections exclude every row of {quote_names(emptied)}. Leave that site out.")
        return review

    @cached_property
    def labels(self) -> np.ndarray:
        """The settled class number of each row, or -1 where there is none."""
        labels = np.full(self.size, -1)
        labels[list(self.decisions)] = [decision.label for decision in self.decisions.values()]
        return labels

    @cached_property
    def settled(self) -> np.ndarray:
        """A mask of the rows whose class a reviewer has given or confirmed."""
        return self.labels >= 0

    @cached_property
    def excluded(self) -> np.ndarray:
        """A mask of the rows that are left out of training."""
        return np.isin(np.arange(self.size), [row for row, d in self.decisions.items() if d.verdict == "exclude"])

    def applied_to(self, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Return the corrected class names of the rows that remain, given all rows' `labels` as names."""
        return np.where(self.settled, np.array(classes, object)[self.labels], labels)[~self.excluded]

    def digest(self) -> str:
        """Return a hash of the decisions, which is part of a run's identity."""
        return f"{content_hash(repr([(row, *made) for row, made in self.decisions.items()]).encode()):014x}"


def _more(faults: Sequence[str]) -> list[str]:
    return [f"... and {len(faults) - _MOST_SHOWN:,} more."] * (len(faults) > _MOST_SHOWN)


class _FaultError(Exception):
    """What is wrong with one row of a corrections file."""


class _Matcher:
    def __init__(self, train: Dataset, classes: Sequence[str], renames: Mapping[str, object]) -> None:
        self._train, self._classes = train, list(classes)
        self._renames = {loosely(tidy(old)): tidy(str(new)) for old, new in renames.items()}
        self.sites = rows_by_value(train.text["site"])
        self._site_names, self._class_names = Names(self.sites), Names(classes)
        self._ids: dict[str, _Ids] = {}
        self.decided: dict[int, tuple[Decision, Correction]] = {}
        self._gone: list[Correction] = []

    @property
    def warnings(self) -> list[str]:
        return [
            f"Rows that the corrections exclude are no longer in the data: {len(self._gone):,} in all, such as "
            f"'{first.id}' ({first.place}). If they were only moved, exclude them again."
            for first in self._gone[:1]
        ]

    def add(self, correction: Correction) -> None:
        site = _one_of(self._site_names, list(self.sites), correction.site, "site")
        if site not in self._ids:
            self._ids[site] = _Ids(self._train, site, self.sites[site])
        try:
            rows = self._ids[site].rows(correction)
        except _FaultError:
            if correction.decision.casefold() == "exclude" and self._ids[site].is_gone(correction):
                self._gone.append(correction)
                return
            if not (rows := self._moved(site, correction)):
                raise
        correction = self._with_current_names(correction, rows)
        decision = self._decision(correction)
        unchanged = [row for row in rows if self._has_label(row, correction.old_label)]
        for row in unchanged or rows:
            now = self._train.text["label"][row]
            if not unchanged and decision.verdict == "settled" and self._classes[decision.label] != now:
                raise _FaultError(
                    f"'{correction.id}' was labelled '{correction.old_label}' when it was reviewed, and is now '{now}'."
                )
            earlier, other = self.decided.get(row, (Decision("unsure"), correction))
            if "unsure" not in (earlier.verdict, decision.verdict) and earlier != decision:
                raise _FaultError(
                    f"it decides '{correction.id}' as {self._told(decision)}, but {other.place} as "
                    f"{self._told(earlier)}."
                )
            if earlier.verdict == "unsure":
                self.decided[row] = decision, correction

    def _moved(self, site: str, correction: Correction) -> list[int]:
        """Find a row by its content, if it has the same file name as before or already has the corrected label.

        That is how rows are after `fedgeom clean`, or after a person has sorted them into the right folders. An
        exclusion is not followed, since it would fall on the copy that was kept.
        """
        ids, rows = self._train.text["id"], self._ids[site].with_content(correction)
        wanted = correction.label or correction.old_label
        if correction.decision.casefold() == "exclude" or not wanted:
            return []
        names = (wanted, self._renames.get(loosely(wanted), wanted))
        corrected = [row for row in rows if any(self._has_label(row, name) for name in names)]
        namesakes = [row for row in rows if _file_name(ids[row]) == _file_name(correction.id)]
        return [row for row in corrected if row in namesakes] or corrected or namesakes * (len(namesakes) == 1)

    def _decision(self, correction: Correction) -> Decision:
        word = correction.decision.casefold()
        if word and word not in DECISIONS:
            raise _FaultError(f"the decision '{correction.decision}' is none of {', '.join(DECISIONS)}.")
        verdict = DECISIONS.get(word, "settled")
        if verdict == "settled":
            if not correction.label:
                raise _FaultError("its label is empty. Give one, or the decision 'exclude' or 'unsure'.")
            label = _one_of(self._class_names, self._classes, correction.label, "class")
            if word == "keep" and not self._could_name(correction.old_label, label):
                raise _FaultError(
                    f"it says 'keep', yet changes '{correction.old_label}' to '{label}'. Make it 'relabel'."
                )
            return Decision(verdict, self._classes.index(label))
        if correction.label not in ("", correction.old_label):
            raise _FaultError(f"it says '{word}', yet gives the label '{correction.label}'. Clear one of the two.")
        return Decision(verdict)

    def _with_current_names(self, correction: Correction, rows: Sequence[int]) -> Correction:
        """Rename the correction's classes if its old label shows that it was made before they were renamed."""
        old, new = (self._renames.get(loosely(cell), cell) for cell in (correction.old_label, correction.label))
        if correction.old_label and not any(self._has_label(row, correction.old_label) for row in rows):
            return correction._replace(old_label=old, label=new)
        if self._class_names.exactly(correction.label) is None:
            return correction._replace(label=new)
        if new != correction.label and not correction.old_label:
            raise _FaultError(
                f"'{correction.label}' is a class, and also the former name of '{new}'. Add its old_label."
            )
        return correction

    def _has_label(self, row: int, cell: str) -> bool:
        return self._could_name(cell, self._train.text["label"][row])

    def _could_name(self, cell: str, label: str) -> bool:
        return not cell or label == self._class_names.exactly(cell) or label in self._class_names.alike(cell)

    def _told(self, decision: Decision) -> str:
        return f"'{self._classes[decision.label]}'" if decision.verdict == "settled" else "excluded"


def _file_name(path: str) -> str:
    return loosely(path).replace("\\", "/").rpartition("/")[2]


def _one_of(names: Names, known: Sequence[str], cell: str, kind: str) -> str:
    if (exact := names.exactly(cell)) is not None:
        return exact
    if len(alike := names.alike(cell)) == 1:
        return alike[0]
    if alike:
        raise _FaultError(f"the {kind} '{cell}' could be any of {quote_names(alike)}.")
    raise _FaultError(f"there is no {kind} '{cell}'. The nearest is '{nearest(cell, known)}'.")


class _Ids:
    """One site's rows, by id and by content."""

    def __init__(self, train: Dataset, site: str, rows: np.ndarray) -> None:
        self._train, self._site = train, site
        self._by_id: dict[str, list[int]] = {}
        self._by_hash: dict[str, list[int]] = {}
        for row in rows.tolist():
            self._by_id.setdefault(train.text["id"][row], []).append(row)
            self._by_hash.setdefault(hash_text(train.hashes[row]), []).append(row)
            if NUMBERS_HASH in train.text and train.text[NUMBERS_HASH][row] != hash_text(train.hashes[row]):
                self._by_hash.setdefault(train.text[NUMBERS_HASH][row], []).append(row)
        self._names = Names(self._by_id)

    def rows(self, correction: Correction) -> list[int]:
        """Return the rows that a correction names. There are several if copies of one image share an id."""
        cell, ids = correction.id, self._train.text["id"]
        exact, alike = self._names.exactly(cell), self._names.alike(cell)
        named = alike if exact is None else [exact]
        if not correction.hash:
            found = [row for name in named for row in self._by_id[name]]
        else:
            same = self.with_content(correction)
            as_dates = [row for row in same if looks_like_a_date(cell) and looks_like_a_date(ids[row])]
            found = [row for row in same if ids[row] == exact] or [row for row in same if ids[row] in alike] or as_dates
            if named and not found:
                raise _FaultError(f"'{cell}' has changed since it was reviewed: its hash no longer matches.")
            if same and not found:
                raise _FaultError(f"{self._unknown(cell)} Its content is now under '{ids[same[0]]}'.")
        if not found:
            raise _FaultError(self._unknown(cell))
        if len({(ids[row], self._train.hashes[row]) for row in found}) > 1:
            raise _FaultError(f"the id '{cell}' fits {len(found):,} different rows of '{self._site}'.")
        return found

    def with_content(self, correction: Correction) -> list[int]:
        """Return the rows that have the correction's hash, if it gives one."""
        return self._by_hash.get(correction.hash.casefold(), [])

    def is_gone(self, correction: Correction) -> bool:
        """Return whether the row was removed. Without a hash, an unknown id may as well be a typing mistake."""
        return bool(correction.hash) and self._names.exactly(correction.id) is None

    def _unknown(self, cell: str) -> str:
        for skipped in self._train.skipped:
            if (skipped.site, skipped.id) == (self._site, cell):
                return f"'{cell}' is not among the rows of '{self._site}' that were used, as {skipped.reason}."
        return f"the site '{self._site}' has no id '{cell}'."
