"""The keys of `[privacy]`. They are part of a deployment's plan, so every site checks and applies the same ones."""

from pydantic import Field

from fedgeom.utils.settings import Settings


class PrivacySettings(Settings):
    """The `[privacy]` table."""

    secure_sums: bool = Field(
        False, description="Mask each site's reply, so that the coordinator [learns only sums](privacy.md#secure-sums)."
    )

    @property
    def is_on(self) -> bool:
        """Whether any protection is asked for. A real site then keeps its size and timings, and never answers twice."""
        return self.secure_sums
