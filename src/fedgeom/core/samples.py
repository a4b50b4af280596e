"""All that a method may know of a site's data, and what it may say about the labels."""

from __future__ import annotations

from dataclasses import dataclass

from fedgeom.lazy import torch

UNREVIEWED = -1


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

    @property
    def certain(self) -> torch.Tensor:
        """Whether a person has settled each label. No method is to doubt those."""
        if self.before_review is None:
            return torch.zeros(len(self), dtype=torch.bool)
        return self.before_review != UNREVIEWED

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

    def trusting_review(self, samples: Samples) -> Audit:
        certain = samples.certain
        p_wrong, suggested = self.p_wrong.masked_fill(certain, 0), torch.where(certain, samples.y, self.suggested)
        return Audit(p_wrong, self.flagged & ~certain, suggested, self.calibrated)


def suggest(belief: torch.Tensor, y: torch.Tensor, flagged: torch.Tensor) -> torch.Tensor:
    """The likeliest class of each row; for a flagged row, the likeliest but its label."""
    others = belief.scatter(1, y[:, None], -torch.inf)
    return torch.where(flagged, others.argmax(1), belief.argmax(1))


def audit_of_edits(y: torch.Tensor, edited: torch.Tensor, flagged: torch.Tensor, belief: torch.Tensor) -> Audit:
    """For a method that only decides. Its flags score over a half, and the model's doubt orders each half."""
    doubt = 1 - belief.gather(1, y[:, None])[:, 0]
    suggested = torch.where(edited != y, edited, suggest(belief, y, flagged))
    return Audit((flagged + doubt) / 2, flagged, suggested, calibrated=False)
