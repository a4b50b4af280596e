"""The keys of `[privacy]`. They are part of a deployment's plan, so every site checks and applies the same ones."""

from typing import Annotated, Any

from pydantic import Field

from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.private_fedjoint import PrivateFedJoint
from fedgeom.methods.recipe import Recipe
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import Settings

Epsilon = Annotated[float, Field(ge=0.01, le=1000)]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
DEFAULT_DELTA = 1e-5


class PrivacySettings(Settings):
    """The `[privacy]` table."""

    secure_sums: bool = Field(
        False, description="Mask each site's reply, so that the coordinator [learns only sums](privacy.md#secure-sums)."
    )
    epsilon: Epsilon | None = Field(
        None, description="Make the run [differentially private](privacy.md#differential-privacy), with this ε."
    )
    delta: Delta = Field(DEFAULT_DELTA, description="The δ of the (ε, δ) guarantee.")
    split_noise: bool = Field(
        True,
        description="With secure sums, each site adds only its share of the privacy noise. If false, each site "
        "adds the full amount.",
    )

    @property
    def is_on(self) -> bool:
        """Whether any protection is asked for. A real site then keeps its size and timings, and never answers twice."""
        return self.secure_sums or self.epsilon is not None

    @property
    def splits_noise(self) -> bool:
        """Whether a site's guarantee rests on the other sites' noise too."""
        return self.secure_sums and self.split_noise

    def described(self, defaults: bool = True) -> dict[str, Any]:
        unused = {"epsilon", "delta", "split_noise"} if self.epsilon is None else None
        return self.model_dump(exclude=unused, exclude_defaults=not defaults)

    def applied_to(self, recipe: Recipe) -> Recipe:
        """Return the recipe to run, which under `epsilon` is fedjoint's private form. Any other is refused."""
        if self.epsilon is None:
            if self.model_fields_set & {"delta", "split_noise"}:
                raise InputError("privacy.delta and privacy.split_noise protect nothing alone. Set privacy.epsilon.")
            return recipe
        if type(recipe.host) is not FedJoint or recipe.add_ons:
            name = "+".join(part.name for part in recipe.parts)
            raise InputError(f"{name} has no private form. privacy.epsilon works with fedjoint, and with no add-on.")
        settings = {"epsilon": self.epsilon, "delta": self.delta, "split_noise": self.splits_noise}
        return Recipe(PrivateFedJoint.model_validate(settings | {"likelihood": recipe.host.likelihood}))
