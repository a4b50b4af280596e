"""Failures that the user can act on. Their messages are shown without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class FedgeomError(Exception):
    """A run could not be completed."""

    def __init__(self, message: str, details: Sequence[str] = ()) -> None:
        """`details` stand under the message, one to a line."""
        self._lines = [message, *(f"  {line}" for line in details)]
        super().__init__("\n".join(self._lines))


class InputError(FedgeomError, ValueError):
    """The data or the settings are at fault. The message names the place and the remedy."""


class DivergedError(FedgeomError, ArithmeticError):
    """Training produced a number that is not finite."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that `word` was most likely meant to be, as `lr` is `learning_rate`."""

    def likeness(candidate: str) -> float:
        initials = "".join(part[:1] for part in candidate.split("_"))
        if len(word) > 1 and word == initials:
            return 1.0
        return difflib.SequenceMatcher(None, word.casefold(), candidate.casefold()).ratio()

    return max(known, key=likeness)


def unknown(what: str, word: str, known: Iterable[str], prefix: str = "", listed: bool = True) -> InputError:
    choices = sorted(known)
    every = f" Known: {', '.join(choices)}." if listed else ""
    return InputError(f"Unknown {what} '{prefix}{word}'. Did you mean '{prefix}{nearest(word, choices)}'?{every}")


def quote_names(names: Sequence[str], most: int = 5) -> str:
    """Names for a message, cut short where there are many."""
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def require_room(numbers: int, who: str, remedy: str) -> None:
    """Refuse at once what would fill the memory after hours of work."""
    if numbers > 2**31:
        raise InputError(f"{who} would need {numbers * 4 / 2**30:,.0f} GiB, and the limit is 8. {remedy}")
