"""A paper's figures, to be shown beside the runs that repeat them: the `[[published]]` tables."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from fedgeom.config.run import RunSettings, dotted
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import Settings, parse


class Figures(Settings):
    """One `[[published]]` table."""

    where: dict[str, Any] = Field(
        {}, description="The settings under which the paper measured these figures, as a table of key = value."
    )
    score: Literal["accuracy", "domain_avg"] = Field(
        "accuracy", description="The column of `results.csv` that these figures correspond to."
    )
    accuracy: dict[str, Annotated[float, Field(ge=0, le=100)]] = Field(
        description="The published accuracies in percent, as a table of method = value."
    )


@dataclass(frozen=True)
class Published:
    """All the published figures that a study lists."""

    tables: list[Figures]

    @classmethod
    def of(cls, study: Study) -> "Published":
        """Check and return the study's `[[published]]` tables."""
        tables = study.tables.get("published", [])
        if not isinstance(tables, list):
            raise InputError("'published' must be a list of tables, each under the line [[published]].")
        return cls([parse(Figures, table, "published") for table in tables])

    def beside(self, run: RunSettings) -> Record:
        """Return the published figure for this run as a cell of results.csv, or nothing if the study lists none."""
        settings, name = dotted(run.described()), run.variant or "+".join(part.name for part in run.recipe.parts)
        for table in self.tables:
            if name in table.accuracy and all(settings.get(key) == value for key, value in dotted(table.where).items()):
                return {f"published_{table.score}": round(table.accuracy[name] / 100, 6)}
        return {f"published_{table.score}": None for table in self.tables}
