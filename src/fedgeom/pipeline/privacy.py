"""What `[privacy]` asks of a run, checked before anything is sent. Simulations, coordinators and sites all ask here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fedgeom.config.run import RunSettings
from fedgeom.core.stage import Stage
from fedgeom.methods.base import Task
from fedgeom.methods.private_fedjoint import PrivateFedJoint
from fedgeom.methods.private_fedjoint.mechanism import Mechanism
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_NOT_A_SUM = {"each": "is needed from each site by itself", "max": "is a maximum", "sum": "differs in size by site"}
_SMALLEST_SPREAD = 1e-6
"""The square of a smaller one comes close to the 2⁻⁴⁸ to which secure sums round."""
_ROWS_EXAMINED = 2000


def uses_masks(run: RunSettings) -> bool:
    """Return whether the run's replies are masked. The yardstick that pools all data has nothing to hide."""
    return run.privacy.secure_sums and not run.recipe.host.pools


def smallest_cohorts(task: Task, stages: Sequence[Stage]) -> dict[str, int]:
    """Return the fewest sites in an exchange of each stage. Only rounds of local training may leave some out."""
    return {stage.name: task.cohort_size if isinstance(stage, Rounds) else len(task.sites) for stage in stages}


def check_privacy(run: RunSettings, task: Task) -> None:
    """Raise an `InputError` if the run cannot have the protection that it asks for."""
    if run.privacy.epsilon is not None:
        run.recipe.check(task)
    if not uses_masks(run):
        return
    stages = run.recipe.stages(task)
    for stage in stages:
        for name, upload in stage.uploads.items():
            if upload.combine != "sum" or upload.ragged:
                raise InputError(
                    f"{run.method} cannot run under secure sums: its field '{name}' {_NOT_A_SUM[upload.combine]}. "
                    "Choose a method for which `fedgeom methods` lists only sums, or switch privacy.secure_sums off."
                )
    if len(task.sites) < 2:
        raise InputError(
            "Secure sums hide a site among others, and this run has only one. Add sites, or turn them off."
        )
    if min(smallest_cohorts(task, stages).values()) < 2:
        raise InputError("With this train.fraction a round has one site, which secure sums cannot hide. Raise it.")


def mechanism_of(run: RunSettings, task: Task) -> Mechanism | None:
    """Return the noise of a differentially private run, or None for any other."""
    return run.recipe.host.mechanism(len(task.sites)) if isinstance(run.recipe.host, PrivateFedJoint) else None


def size_caution(run: RunSettings, task: Task, rows: int | None) -> Iterator[str]:
    """Yield how many rows a private run needs, unless all sites together are known to have that many `rows`."""
    if not (mechanism := mechanism_of(run, task)):
        return
    if (needed := mechanism.rows_needed(len(task.classes), *task.shape)) > (rows or 0):
        remedies = "more rows, fewer classes or a larger ε" + ", or secure sums" * (not run.privacy.secure_sums)
        yield (
            f"At ε = {run.privacy.epsilon:g} and with embeddings of width {task.shape[0]}, the model will be poor "
            f"unless all sites together have {needed:,} rows{f', and they have {rows:,}' if rows else ''}. "
            f"What helps is {remedies}."
        )


def privacy_cautions(run: RunSettings, task: Task, x: np.ndarray | None = None) -> Iterator[str]:
    """Yield the reasons why the protection is weaker than it seems, or harms the result on the inputs `x`."""
    if not uses_masks(run):
        return
    fewest = min(smallest_cohorts(task, run.recipe.stages(task)).values())
    if fewest == 2:
        yield "With two sites in a sum, each can work out the other's reply. Secure sums protect more from three on."
    if fewest < len(task.sites):
        yield "With train.fraction under 1, comparing the sums over different sites can single one of them out."
    if x is not None and not task.from_pixels:
        spreads = np.ma.masked_invalid(x[:: -(-len(x) // _ROWS_EXAMINED)]).astype(float).std(0).compressed()
        if any(0 < spread < _SMALLEST_SPREAD for spread in (spreads if task.mixed_units else [spreads.max()])):
            yield f"Some inputs vary by less than {_SMALLEST_SPREAD}, which secure sums round away. Use smaller units."
