"""The value that training returns, and from which `write.py` makes every file of a run folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.models.classifier import Classifier
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.report_data import RowScores


@dataclass(frozen=True)
class Result:
    """All that one party knows of a finished run. A coordinator has no rows, and a real site has no report."""

    models: Mapping[str | None, Classifier]
    """Any shared model under None, and then each site's adapted or personal model. The first is the run's."""
    summary: Record
    """The content of summary.json."""
    report_data: Record | None = None
    """The content of report.json."""
    rounds: Sequence[Record] = ()
    partition: Partition | None = None
    """The rows that this party holds."""
    audits: Mapping[str, Audit] = field(default_factory=dict)
    """By site, if the method judges labels."""
    row_scores: Mapping[str, RowScores] = field(default_factory=dict)
    """By site, what the model makes of each row. Review pages choose their examples and their second order by it."""
