"""Formats numbers and lists for sentences, in the pages and in the terminal."""

from collections.abc import Sequence


def percent(share: float | None) -> str:
    """Return a fraction as a percentage with one decimal place, or a dash for None."""
    return "-" if share is None else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    """Return the count with its noun in the right number, as in "1 row" and "2 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def size(count: float) -> str:
    """Return a number of bytes to three digits, in the largest decimal unit that fits."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    """Return a time in milliseconds, seconds, minutes or hours, whichever reads best."""
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"


def series(items: Sequence[str], most: int = 5) -> str:
    """Join the items as in "a, b and c". Beyond `most` items the rest are counted, as in "a, b and 7 more"."""
    shown = list(items) if len(items) <= most else [*items[:most], f"{len(items) - most:,} more"]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def quoted(name: str) -> str:
    """Return a name in quotation marks."""
    return f"“{name}”"
