"""Writes a site's report.html, which says what the site gained by joining and which labels it should check."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.reports import plain_words
from fedgeom.reports.html import write_page
from fedgeom.reports.wording import counted, percent

SHOWN_FLAGS = 10
"""How many of a site's flagged rows its report lists."""


def write_site_page(
    path: Path, summary: Record, site: Record, suspects: Sequence[Record], review: str | None, has_model: bool
) -> None:
    """Write the page.

    Args:
        path: The file to write.
        summary: The content of summary.json.
        site: The site's entry in it, which must have `accuracy`.
        suspects: The first flagged rows of the site's audit.
        review: The address of the site's review page, if it has one.
        has_model: Whether the site has a model of its own beside the page.
    """
    write_page(
        path,
        "site.html",
        summary=summary,
        site=site,
        gain=_gain(site["accuracy"]),
        remarks=[*plain_words.other_faults([site]), *plain_words.verdicts([site])],
        suspects=suspects,
        review=review,
        has_model=has_model,
    )


def _gain(accuracy: Record) -> Iterator[str]:
    """Say what the site gained, whether that is more than chance, and which model to use."""
    alone, shared, adapted = (accuracy[name] for name in ("alone", "shared", "adapted"))
    if alone is None:
        figure = percent(adapted if shared is None else shared)
        yield f"The model is right on {figure} of this site's {counted(accuracy['rows'], 'test row')}."
        yield "Only fedjoint, on embeddings or a table, compares that with what the site would have alone."
        return
    right = "right on" if accuracy["source"] == "test" else "estimated to be right on"
    yield (
        f"The model adapted to this site is {right} {percent(adapted)} of its rows. Trained alone, the site would "
        f"have {percent(alone)}, and the shared model has {percent(shared)}."
    )
    low, high = accuracy["gain_interval"]
    between = f"between {100 * low:+.1f} and {100 * high:+.1f} points"
    if low > 0:
        yield f"The gain is more than chance: it lies {between}."
    elif high < 0:
        yield f"This site would do better alone: the difference lies {between}."
    else:
        yield f"That could be chance: the difference lies {between}."
    if shared > accuracy["intervals"]["adapted"][1]:
        yield "The shared model is clearly better here. The adapted one expects the classes to be as in training."
