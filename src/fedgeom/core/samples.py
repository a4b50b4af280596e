"""All that a method may know of a site's data, and what it may say about the labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from fedgeom.core.record import Record
from fedgeom.utils.lazy import torch

UNREVIEWED = -1
NO_DUPLICATE = -1


@dataclass(frozen=True)
class Samples:
    x: torch.Tensor
    y: torch.Tensor
    """The given labels, right or wrong, as class numbers."""
    groups: torch.Tensor
    """A hash that rows share if they must stay in one fold, as copies must."""
    second_view: torch.Tensor | None = None
    synthetic: int = 0
    """How many of the last rows an add-on made up."""
    replaced: torch.Tensor | None = None
    """What `x` was, if a stage has put something there that the network does not take."""
    before_review: torch.Tensor | None = None
    """The label that each row had until a person confirmed or corrected it, or `UNREVIEWED`."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def inputs(self) -> torch.Tensor:
        """As the network takes them."""
        return self.x if self.replaced is None else self.replaced

    def with_inputs(self, change: Callable[[torch.Tensor], torch.Tensor], unless_in: Samples | None = None) -> Samples:
        """With `change` applied to each of its large tensors that the other samples do not share."""
        shared = [] if unless_in is None else [unless_in.x, unless_in.second_view]
        large = {"x": self.x, "second_view": self.second_view, "replaced": self.replaced}
        own = {name: t for name, t in large.items() if t is not None and not any(t is other for other in shared)}
        return replace(self, **{name: change(tensor) for name, tensor in own.items()})  # type: ignore[arg-type]

    @property
    def certain(self) -> torch.Tensor:
        """Whether a person has settled each label. No method is to doubt those."""
        if self.before_review is None:
            return torch.zeros(len(self), dtype=torch.bool)
        return self.before_review != UNREVIEWED

    @property
    def first_labels(self) -> torch.Tensor:
        """As before any review. Reviewers pick the suspect ones, so the rest alone would understate the noise."""
        return self.y if self.before_review is None else torch.where(self.certain, self.before_review, self.y)

    @property
    def real(self) -> int:
        return len(self) - self.synthetic


@dataclass(frozen=True)
class Audit:
    """A judgement of each of a site's labels. It never leaves the site."""

    p_wrong: torch.Tensor
    flagged: torch.Tensor
    suggested: torch.Tensor
    calibrated: bool
    """Whether the mean of `p_wrong` estimates the site's noise rate."""
    no_class: torch.Tensor | None = None
    """Whether each row seems to be of no class at all, if the method looks for that."""
    duplicate_of: torch.Tensor | None = None
    """The place of a near-duplicate with another label, or `NO_DUPLICATE`."""
    doubts: Record | None = None
    """Any reason not to believe this audit: a `Doubt` or None for the `site`, and for each of its `classes`."""

    def faults(self) -> tuple[torch.Tensor, torch.Tensor]:
        """`no_class` and `duplicate_of`, whether or not the method looks for them."""
        return (
            torch.zeros_like(self.flagged) if self.no_class is None else self.no_class,
            torch.full_like(self.suggested, NO_DUPLICATE) if self.duplicate_of is None else self.duplicate_of,
        )

    def trusting_review(self, samples: Samples) -> Audit:
        certain = samples.certain
        p_wrong, suggested = self.p_wrong.masked_fill(certain, 0), torch.where(certain, samples.y, self.suggested)
        no_class = None if self.no_class is None else self.no_class & ~certain[: len(self.no_class)]
        return replace(self, p_wrong=p_wrong, flagged=self.flagged & ~certain, suggested=suggested, no_class=no_class)


def suggest(belief: torch.Tensor, y: torch.Tensor, flagged: torch.Tensor) -> torch.Tensor:
    """The likeliest class of each row; for a flagged row, the likeliest but its label."""
    others = belief.scatter(1, y[:, None], -torch.inf)
    return torch.where(flagged, others.argmax(1), belief.argmax(1))


def audit_of_edits(y: torch.Tensor, edited: torch.Tensor, flagged: torch.Tensor, belief: torch.Tensor) -> Audit:
    """For a method that only decides. Its flags score over a half, and the model's doubt orders each half."""
    doubt = 1 - belief.gather(1, y[:, None])[:, 0]
    suggested = torch.where(edited != y, edited, suggest(belief, y, flagged))
    return Audit((flagged + doubt) / 2, flagged, suggested, calibrated=False)
