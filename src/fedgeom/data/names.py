"""Normalises and orders the names of classes, sites, columns and files."""

import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))


def tidy(text: str) -> str:
    """Return the text in Unicode's composed form, without outer spaces or zero-width marks."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def loosely(name: str) -> str:
    """Return a key that is equal for names that differ only in case or spacing."""
    return "".join(name.casefold().split())


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Return the distinct names, sorted with `2` before `10`. Pairflip noise depends on this order."""

    def key(name: str) -> tuple[list[tuple[int, str]], str]:
        pieces = re.split("([0-9]+)", name)
        numbers = [piece.lstrip("0") for piece in pieces]
        return [(len(numbers[at]), numbers[at]) if at % 2 else (0, piece) for at, piece in enumerate(pieces)], name

    return sorted(set(names), key=key)
