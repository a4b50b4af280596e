"""The keys of `[report]`. None of them changes a result."""

from typing import Annotated

from pydantic import Field

from fedgeom.utils.settings import Settings


class ReportSettings(Settings):
    """The `[report]` table."""

    pages: bool = Field(True, description="Write the HTML reports and each site's `audit.html`.")
    pictures: Annotated[int, Field(ge=0, le=50_000)] | None = Field(
        None, description="The maximum number of rows that have a picture in one [review page](review.md#pictures)."
    )
    gains: bool | None = Field(
        None,
        description="Adapt the model to each site, and report [what each site "
        "gained](shipping.md#what-each-site-gains). By default this is on if the sites are real or "
        "come from a column.",
    )
    papers: bool = Field(
        True,
        description="Record the data for [the papers' figures](output.md#the-papers-figures) in a simulation's "
        "first seed.",
    )
