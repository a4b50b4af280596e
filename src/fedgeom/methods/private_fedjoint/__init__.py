"""fedjoint under differential privacy, which takes its place when `privacy.epsilon` is set.

All that a site sends is a noisy sum over its rows, or is computed from such sums. One rule makes the guarantee hold:
a row's term depends only on that row and on values that are already noisy, and is clipped to length 1 last of all.
So there are no folds, temperatures or candidates here. docs/methods/private-fedjoint.md has the algorithm.
"""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.private_fedjoint.descent import PrivateDescent
from fedgeom.methods.private_fedjoint.mechanism import Mechanism
from fedgeom.methods.private_fedjoint.start import PrivateMean, PrivateStart, PrivateWhitening
from fedgeom.models.heads import Head
from fedgeom.models.sphere_head import SphereHead
from fedgeom.stats.gaussian_dp import mu_for
from fedgeom.utils.errors import InputError


class PrivateFedJoint(Method):
    """The method's settings. All but `likelihood` are copied from `[privacy]`."""

    name = "fedjoint"
    needs = "embeddings"
    from_pixels = False
    trains_locally = False
    scales_inputs = False

    likelihood: Literal["auto", "joint", "conditional"] = "auto"
    epsilon: float = Field(exclude=True)
    delta: float = Field(exclude=True)
    split_noise: bool = Field(exclude=True)

    def head(self, asked: Head) -> Head:
        return SphereHead()

    def check(self, task: Task) -> None:
        if task.from_pixels:
            raise InputError("privacy.epsilon works on a frozen encoder, and not from pixels. Remove model.name.")
        if task.mixed_units:
            raise InputError(
                "privacy.epsilon does not work on a table of features, whose columns would have to be scaled by the "
                "data. Scale them by fixed, public constants, and give them as one `embedding` column."
            )

    def passes(self, task: Task) -> float:
        return len(task.classes) / 2

    def mechanism(self, sites: int) -> Mechanism:
        """Return the noise that each of this many sites adds."""
        return Mechanism(mu_for(self.epsilon, self.delta), sites, self.split_noise)

    def stages(self, task: Task) -> list[Stage]:
        mechanism = self.mechanism(len(task.sites))
        start = (stage(task, mechanism) for stage in (PrivateMean, PrivateWhitening, PrivateStart))
        return [*start, PrivateDescent(task, mechanism, self.likelihood)]
