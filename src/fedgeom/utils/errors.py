"""Failures that the user can act on. Their messages are shown without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class FedgeomError(Exception):
    """A failure that the user can act on, and the base of fedgeom's other errors.

    The command line prints its message without a traceback, and exits with status 1.

    Args:
        message: What went wrong, and the remedy.
        details: Lines to show under the message.
    """

    def __init__(self, message: str, details: Sequence[str] = ()) -> None:
        self._lines = [message, *(f"  {line}" for line in details)]
        super().__init__("\n".join(self._lines))


class InputError(FedgeomError, ValueError):
    """The data or the settings cannot be used. The message names the file, row or key, and the remedy.

    It is also a `ValueError`. The command line exits with status 2.
    """


class DivergedError(FedgeomError, ArithmeticError):
    """Training produced a number that is not finite. A lower learning rate is the usual remedy."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Return the known word that `word` most likely means, such as `learning_rate` for `lr`."""

    def likeness(candidate: str) -> float:
        initials = "".join(part[:1] for part in candidate.split("_"))
        if len(word) > 1 and word == initials:
            return 1.0
        return difflib.SequenceMatcher(None, word.casefold(), candidate.casefold()).ratio()

    return max(known, key=likeness)


def unknown(what: str, word: str, known: Iterable[str], prefix: str = "", listed: bool = True) -> InputError:
    """Return the error for a name that is not among the known ones, with a suggestion.

    Args:
        what: The kind of name, such as `site`.
        word: The name that was given.
        known: The names that would do. There must be at least one.
        prefix: Text to show before the name and the suggestion, such as the table of a key.
        listed: Whether to list all the known names.
    """
    choices = sorted(known)
    every = f" Known: {', '.join(choices)}." if listed else ""
    return InputError(f"Unknown {what} '{prefix}{word}'. Did you mean '{prefix}{nearest(word, choices)}'?{every}")


def quote_names(names: Sequence[str], most: int = 5) -> str:
    """Return the first `most` names in quotes for a message, and say how many more there are."""
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def require_room(numbers: int, who: str, remedy: str) -> None:
    """Refuse at once if `who` would hold so many single-precision `numbers` that they exceed 8 GiB."""
    if numbers > 2**31:
        raise InputError(f"{who} would need {numbers * 4 / 2**30:,.0f} GiB, and the limit is 8. {remedy}")
