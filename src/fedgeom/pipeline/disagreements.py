"""The warnings that name the sites which disagree with the others, from `disagreements` in their summary entries."""

from collections.abc import Iterator, Sequence

from fedgeom.core.record import Record
from fedgeom.core.trust import Doubt, verdict_of
from fedgeom.utils.errors import quote_names

_MOST_PAIRS = 4


def disagreement_warnings(sites: Sequence[Record]) -> Iterator[str]:
    """Yield a warning for each way in which inputs differ, and one for all contradictions between labels."""
    found = {site["name"]: site["disagreements"] for site in sites if "disagreements" in site}
    for doubt in (Doubt.OTHER_SCALE, Doubt.OTHER_ENCODER):
        if names := [name for name in found if found[name].get("inputs") == doubt]:
            verdict = verdict_of(doubt)
            yield f"Check the data at {quote_names(names)}. {verdict['reason']} {verdict['remedy']}"
    by_pairs: dict[str, list[str]] = {}
    for name in found:
        if pairs := found[name].get("labels"):
            by_pairs.setdefault(_in_words(pairs), []).append(name)
    if by_pairs:
        parts = " ".join(f"At {quote_names(names)}, {words}." for words, names in by_pairs.items())
        yield (
            f"The sites contradict each other. {parts} Nobody can tell from the data who is right, and the model "
            f"follows the side with more rows. {verdict_of(Doubt.CONTRADICTED)['remedy']}"
        )


def _in_words(pairs: Sequence[Sequence[str]]) -> str:
    shown = [f"rows labelled '{here}' are mostly labelled '{there}' elsewhere" for here, there in pairs[:_MOST_PAIRS]]
    rest = [f"so on for {len(pairs) - _MOST_PAIRS:,} more"] if len(pairs) > _MOST_PAIRS else []
    return ", and ".join(shown + rest)
