"""The keys of `[tuning]`, and the grid that they give each run. `simulation/tuning.py` carries the search out."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from fedgeom.config.run import RunSettings, check_method_table
from fedgeom.core.record import Record
from fedgeom.methods.baselines.fed3r import Fed3R
from fedgeom.methods.registry import Registry
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import Settings

_MOST_CANDIDATES = 1000


class TuningSettings(Settings):
    """The `[tuning]` table. A study that has one is tuned."""

    enabled: bool = Field(
        True,
        description="Whether to [tune each method](simulation.md#tuning). A study without a `[tuning]` table is "
        "not tuned.",
    )
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = Field(
        0.2, description="The fraction of the sites' rows that is held out to score the candidates."
    )
    factors: Annotated[list[Annotated[float, Field(ge=1e-6, le=1e6)]], Field(min_length=1)] = Field(
        [1.0, 0.25, 4.0, 0.0625, 16.0],
        description="The default grid multiplies a method's learning rate by each of these. For `fed3r`, it "
        "multiplies the ridge by their cubes.",
    )
    grid: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]] = Field(
        {},
        description="A grid to use instead of the default, as `grid.METHOD.KEY = [values]`. A method with an "
        "empty grid is not tuned.",
    )

    @field_validator("grid", mode="before")
    @classmethod
    def _as_lists(cls, grids: Any) -> Any:
        """Take a single value as a list of one, as `[sweep]` does."""
        if not (isinstance(grids, Mapping) and all(isinstance(grid, Mapping) for grid in grids.values())):
            raise ValueError("it should have a table for each method, such as [tuning.grid.fedrg]")
        return {
            name: {key: list(v) if isinstance(v, list | tuple | range) else [v] for key, v in grid.items()}
            for name, grid in grids.items()
        }

    def check(self, registry: Registry, bases: Mapping[str, str]) -> None:
        """Raise an `InputError` unless every value of every grid is valid. `bases` has each variant's method."""
        for name, grid in self.grid.items():
            registry.parts(method := bases.get(name, name))
            if (size := math.prod(map(len, grid.values()))) > _MOST_CANDIDATES:
                raise InputError(f"'tuning.grid.{name}' has {size:,} combinations. The limit is {_MOST_CANDIDATES:,}.")
            for key, values in grid.items():
                for value in values:
                    check_method_table(registry, method, {key: value}, f"tuning.grid.{name}")

    def for_run(self, run: RunSettings) -> Record | None:
        """Return the run's `tuning`: this table with only its own grid, written out. None if it is not tuned."""
        if not (self.enabled and (grid := self.grid.get(run.name, self._default_grid(run)))):
            return None
        if run.privacy.epsilon is not None:
            raise InputError("Each candidate would spend privacy.epsilon again. Remove [tuning] from a private study.")
        names = [part.name for part in run.recipe.parts]
        tables = ["train", *(f"method.{name}" for name in (run.name, "+".join(names), *names))]
        for key in (f"{table}.{key}" for table in tables for key in grid):
            if key in (swept.replace('"', "") for swept in run.swept):
                raise InputError(
                    f"'{key}' is both swept and tuned for {run.name}. Remove it from [sweep], or give "
                    f"[tuning.grid.{run.name}] other keys."
                )
        return {"validation_share": self.validation_share, "grid": {run.name: grid}}

    def _default_grid(self, run: RunSettings) -> dict[str, list[Any]]:
        """Every method gets as many candidates, about its own value of the setting that matters most to it."""
        if "train" in run.described():
            key, values = "learning_rate", [run.train.learning_rate * factor for factor in self.factors]
        elif isinstance(host := run.recipe.host, Fed3R) and host.ridge:
            # A ridge is added to a sum over all rows, so it acts over a far wider range.
            key, values = "ridge", [host.ridge * factor**3 for factor in self.factors]
        else:
            return {}
        return {key: [float(f"{value:.12g}") for value in values]}
