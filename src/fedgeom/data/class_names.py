"""Finds class names that are probably one name. The pipeline calls it after reading every site's labels.

Names that differ only in case or spacing are merged. Likely misspellings and translations are only pointed out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.utils.errors import quote_names, unknown

_SEVERAL = re.compile(r"\s*(?:[,;|/+&\n]|\band\b)\s*")
_LONGEST_COMPARED = 60
_MOST_SHOWN = 5


def unify(
    training: Counter[str], others: Iterable[str], renames: Mapping[str, str], merge: bool, agreed: Iterable[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """Return the class that each spelling stands for, and a warning if any spellings were merged.

    `training` counts the spellings in the training data, and `others` are those found elsewhere. `renames` are applied
    first. With `merge`, case and spacing are ignored, and a class takes its spelling in `agreed` or else its commonest.
    """

    def key(name: str) -> str:
        return loosely(name) if merge else name

    spellings = sorted(in_natural_order([*training, *others]), key=lambda name: -training[name])
    known = set(map(key, spellings))
    for old in renames:
        if key(tidy(old)) not in known:
            raise unknown("class to rename", old, spellings)
    targets = {key(tidy(old)): tidy(new) for old, new in renames.items()}
    winners = {key(new): new for new in (*targets.values(), *agreed)}
    classes, merged = {}, []
    for name in spellings:
        renamed = targets.get(key(name), name)
        classes[name] = winners.setdefault(key(renamed), renamed)
        if classes[name] != renamed:
            merged.append(f"'{name}' into '{classes[name]}'")
    note = (
        f"Merged names that differ only in case or spacing: {_some(merged)}. "
        "To keep them apart, set data.merge_names = false."
    )
    return classes, [note] if merged else []


def suspicious_names(sources: Mapping[str, Counter[str]]) -> list[str]:
    """Warn of likely misspellings, cells with several labels, and sites that share no class name.

    `sources` has the class counts of each site, and of held-out data under a name in brackets.
    """
    counts = sum(sources.values(), Counter())
    warnings = []
    for first, second in alike(in_natural_order(counts)):
        rarer, commoner = sorted((first, second), key=lambda name: counts[name])
        together = any(held[first] and held[second] for held in sources.values())
        if not together or 5 * counts[rarer] <= counts[commoner] or _bare(first) == _bare(second):
            warnings.append(
                f"'{rarer}' ({counts[rarer]:,} rows) may be a misspelling of '{commoner}' ({counts[commoner]:,})."
                f' If so, add --rename-class "{rarer}={commoner}".'
            )
    del warnings[_MOST_SHOWN:]
    if several := [name for name in in_natural_order(counts) if _is_several(name, counts)]:
        warnings.append(
            f"{quote_names(several)} may be several labels in one cell. Each row has one class, so each such text "
            "is a class of its own. Choose one label for those rows, or use --rename-class."
        )
    return [*warnings, *_unshared_names({name: held for name, held in sources.items() if not name.startswith("(")})]


def _unshared_names(sites: Mapping[str, Counter[str]]) -> Iterator[str]:
    """Warn if the sites fall into groups with no class name in common, as they do if they use different languages.

    Under ordinary label skew the sites' classes overlap, or a site has only one.
    """
    groups: list[tuple[list[str], set[str]]] = []
    for site, held in sites.items():
        linked = [group for group in groups if not group[1].isdisjoint(held)]
        members = [*(name for names, _ in linked for name in names), site]
        groups = [group for group in groups if group not in linked]
        groups.append((members, set(held).union(*(classes for _, classes in linked))))
    groups = [(names, classes) for names, classes in groups if len(classes) > 1]
    stems = {re.sub(r"\d+|\b\w$", "", name) for _, classes in groups for name in classes}
    if len(groups) > 1 and len(stems) > 1:  # Names such as 0 to 9, or type A to type D, are one series.
        (first, ours), (second, theirs) = groups[:2]
        yield (
            f"The sites {quote_names(first)} and {quote_names(second)} share no class name: "
            f"{quote_names(in_natural_order(ours))} against {quote_names(in_natural_order(theirs))}. If those are the "
            "same classes in other words or another language, add --rename-class OLD=NEW for each."
        )


def alike(names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of names that differ only in punctuation, in how a number is written, or by one typing error."""
    neighbours: dict[str, list[str]] = {}
    for name in names:
        bare = _bare(name)
        deletions = [bare[:at] + bare[at + 1 :] for at, letter in enumerate(bare) if letter.isalpha()]
        for variant in dict.fromkeys([bare, *(deletions if 3 <= len(bare) <= _LONGEST_COMPARED else ())]):
            neighbours.setdefault(variant, []).append(name)
    # Many names around one stem, such as type A to type F, are a series, and not typing errors.
    yield from dict.fromkeys(
        pair for group in neighbours.values() if len(group) <= 3 for pair in combinations(group, 2)
    )


def _bare(name: str) -> str:
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?", name):
        return repr(float(name.replace(",", ".")))
    return re.sub(r"[\s_.'-]+(?=\w)|\.$", "", name.casefold())


def _is_several(name: str, classes: Counter[str]) -> bool:
    parts = [part.strip("[]'\" ") for part in _SEVERAL.split(name)]
    if len(list(filter(None, parts))) < 2:
        return False
    return any(part in classes for part in parts) or bool(re.search(r"[;|]|^\[", name))


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_SHOWN:,} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + more
