"""The short summary that a `Run` shows of itself, as text at a prompt and as HTML in a notebook."""

from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.reports.html import fragment
from fedgeom.reports.wording import counted, percent

_MOST_LINES = 10


def as_text(summary: Record, folder: Path) -> str:
    """Return one line with the run's method, size, test accuracy and number of flags."""
    flags = [site["flagged"] for site in summary["sites"] if "flagged" in site]
    facts = [summary["method"], _size(summary)]
    facts += [f"test accuracy {percent(summary['test']['accuracy'])}"] if "test" in summary else []
    facts += [f"{counted(sum(flags), 'label')} flagged"] if flags else []
    return f"<Run {str(folder)!r}: {', '.join(facts)}>"


def as_html(summary: Record, folder: Path) -> str:
    """Return the same with a table of the first sites, and the first warnings."""
    return fragment("notebook.html", summary=summary, folder=folder, size=_size(summary), most=_MOST_LINES)


def _size(summary: Record) -> str:
    return f"{counted(len(summary['sites']), 'site')}, {counted(len(summary['classes']), 'class')}"
