"""The keys of `[report]`. None of them changes a result."""

from typing import Annotated

from pydantic import Field

from fedgeom.utils.settings import Settings


class ReportSettings(Settings):
    """The `[report]` table."""

    pages: bool = Field(True, description="Write the reports, and the sites' `audit.html`.")
    pictures: Annotated[int, Field(ge=0, le=50_000)] | None = Field(
        None, description="The most rows with a picture in one [review page](review.md#pictures)."
    )
    gains: bool | None = Field(
        None,
        description="Adapt the model to each site, and say [what each gained](shipping.md#what-each-site-gains). By default, where the sites "
        "are real or come from a column.",
    )
    papers: bool = Field(
        True, description="For a simulation's first seed, prepare [the papers' figures](output.md#the-papers-figures)."
    )
