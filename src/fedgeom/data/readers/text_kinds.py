"""Tells what a column of text holds: categories, free text, or neither, such as dates and identifiers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

FEWEST_ROWS = 5
"""A category needs this many rows to get an input of its own, and so do the gaps of a column."""
BOOKKEEPING = re.compile(
    r"(.*_)?(patient|subject|participant|case|record|sample|mrn|uuid|(sur|first|last|file)?name|file|path|url|email"
    r"|notes?|comments?|remarks?|split|fold)(_?(no|nr|number|code))?"
)
_MOST_CATEGORIES = 100
_MOST_SERIAL_CODES = 20
_MOST_PHRASES = 20
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 7
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}$")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{1,5}|[^\W\d_][^\s]*")
"""Chinese, Japanese, Thai, Lao, Burmese and Khmer put no spaces between words, so their letters are counted."""
_EXAMINED_LETTERS = 200
_NAMES_OR_PLACES = re.compile(r"(.*_)?((sur|first|last|file|full)?name|file|path|url|address|date|time)")


def is_free_text(name: str, values: Sequence[str]) -> bool:
    """Return whether most rows hold a sentence, or a phrase of which there are too many to be categories.

    `name` is the column's plain name, and an empty cell is "".
    """
    counts = Counter(filter(None, values))
    if 2 * counts.total() <= len(values) or _NAMES_OR_PLACES.fullmatch(name):
        return False
    words = {text: len(_WORD.findall(text[:_EXAMINED_LETTERS])) for text in counts}
    if _mostly(counts, (text for text in counts if words[text] >= _SENTENCE_WORDS)):
        return True
    is_varied = len(counts) > _MOST_PHRASES or _seldom_repeat(counts)
    return is_varied and _mostly(counts, (text for text in counts if words[text] >= _PHRASE_WORDS))


def why_not_categories(name: str, values: Iterable[str]) -> str:
    """Return why a column of text should not be treated as categories, or "" if it should."""
    counts = Counter(filter(None, values))

    def mostly(pattern: re.Pattern[str] | str) -> bool:
        return _mostly(counts, (text for text in counts if re.match(pattern, text.casefold())))

    if BOOKKEEPING.fullmatch(name):
        return "its name suggests an identifier or a note"
    if mostly(_DATE):
        return "it holds dates or times, which need converting to a number such as an age"
    if mostly(rf"(\S+\s+){{{_SENTENCE_WORDS - 1}}}"):
        return "it holds free text"
    if len(counts) > _MOST_SERIAL_CODES and len({re.sub(r"\d+", "0", text) for text in counts}) == 1:
        return "it holds serial codes, which look like identifiers"
    if _seldom_repeat(counts) or sum(count >= FEWEST_ROWS for count in counts.values()) > _MOST_CATEGORIES:
        if mostly(r"\W{0,3}\d[\d.,]*\s?\D{0,10}$"):
            return "it holds numbers that do not all have the same unit or sign beside them"
        return "its values seldom repeat or are very many, as in free text or identifiers"
    return ""


def _mostly(counts: Counter[str], some: Iterable[str]) -> bool:
    return 2 * sum(counts[text] for text in some) > counts.total()


def _seldom_repeat(counts: Counter[str]) -> bool:
    return 2 * sum(count for count in counts.values() if count >= FEWEST_ROWS) < counts.total()
