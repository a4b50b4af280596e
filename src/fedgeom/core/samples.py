"""All that a method may know of a site's data, and what it may say about the labels.

The pipeline builds each site's `Samples`, and turns its `Audit` into audit.csv and the review page.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from fedgeom.core.record import Record
from fedgeom.utils.lazy import torch

UNREVIEWED = -1
NO_DUPLICATE = -1


@dataclass(frozen=True)
class Samples:
    """One site's rows as tensors. It holds no ids, file names or true labels."""

    x: torch.Tensor
    """The inputs: floats shaped (rows, width), or bytes shaped (rows, height, width, 3) for pixels."""
    y: torch.Tensor
    """The given labels, right or wrong, as class numbers shaped (rows,)."""
    groups: torch.Tensor
    """A hash for each row. Rows that must stay in one fold, such as copies or one patient's, share theirs."""
    second_view: torch.Tensor | None = None
    """The embeddings of an augmented copy of each image, shaped like `x`, if there are any."""
    synthetic: int = 0
    """How many of the last rows an add-on generated."""
    replaced: torch.Tensor | None = None
    """The network's inputs, if a stage has replaced `x` by something else, such as features."""
    before_review: torch.Tensor | None = None
    """The label that each row had until a person confirmed or corrected it, or `UNREVIEWED`."""

    def __len__(self) -> int:
        """Return the number of rows, including synthetic ones."""
        return len(self.y)

    @property
    def inputs(self) -> torch.Tensor:
        """The inputs in the form that the network takes, even if a stage has replaced `x`."""
        return self.x if self.replaced is None else self.replaced

    def with_inputs(self, change: Callable[[torch.Tensor], torch.Tensor], unless_in: Samples | None = None) -> Samples:
        """Return a copy with `change` applied to each tensor of inputs, except those that `unless_in` holds too."""
        shared = [] if unless_in is None else [unless_in.x, unless_in.second_view]
        large = {"x": self.x, "second_view": self.second_view, "replaced": self.replaced}
        unshared = {name: t for name, t in large.items() if t is not None and not any(t is other for other in shared)}
        return replace(self, **{name: change(tensor) for name, tensor in unshared.items()})  # type: ignore[arg-type]

    @property
    def certain(self) -> torch.Tensor:
        """A boolean for each row, which is true if a person has settled its label. No method may doubt those."""
        if self.before_review is None:
            return torch.zeros(len(self), dtype=torch.bool)
        return self.before_review != UNREVIEWED

    @property
    def first_labels(self) -> torch.Tensor:
        """The labels as they were before any review.

        Noise is estimated from these. Reviewers pick the suspect rows, so the others alone would understate it.
        """
        return self.y if self.before_review is None else torch.where(self.certain, self.before_review, self.y)

    @property
    def real(self) -> int:
        """The number of rows that the site really holds. They come before any synthetic ones."""
        return len(self) - self.synthetic


@dataclass(frozen=True)
class Audit:
    """A judgement of each of a site's labels, as `Judge.audit` returns it. It never leaves the site."""

    # The field names are stored in checkpoints, so they are fixed.
    p_wrong: torch.Tensor
    """A score from 0 to 1 for each row, which is higher where the label is more likely wrong."""
    flagged: torch.Tensor
    """A boolean for each row, which is true where the label should be checked."""
    suggested: torch.Tensor
    """The class number that each row most likely belongs to."""
    calibrated: bool
    """Whether `p_wrong` is a probability, so that its mean estimates the site's noise rate."""
    no_class: torch.Tensor | None = None
    """Whether each row seems to be of no class at all, if the method looks for that."""
    duplicate_of: torch.Tensor | None = None
    """For each row, the row number of a near-duplicate with another label, or -1 if it has none."""
    doubts: Record | None = None
    """Any reasons not to believe this audit, from which the summary's verdicts are made.

    The entry `site` is None or a reason, such as `"no-signal"`, `"small-site"` or `"blurred"`. The entry `classes` has
    the same for each class, by name. If the site disagrees with the others, `disagreements` has a reason under
    `inputs`, or pairs under `labels`: the label that a class mostly gets here, and the one that it gets elsewhere.
    """

    def faults(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `no_class` and `duplicate_of`, with no row marked if the method does not look for them."""
        return (
            torch.zeros_like(self.flagged) if self.no_class is None else self.no_class,
            torch.full_like(self.suggested, NO_DUPLICATE) if self.duplicate_of is None else self.duplicate_of,
        )

    def trusting_review(self, samples: Samples) -> Audit:
        """Return a copy in which every label that a person has settled counts as right."""
        certain = samples.certain
        p_wrong, suggested = self.p_wrong.masked_fill(certain, 0), torch.where(certain, samples.y, self.suggested)
        no_class = None if self.no_class is None else self.no_class & ~certain[: len(self.no_class)]
        return replace(self, p_wrong=p_wrong, flagged=self.flagged & ~certain, suggested=suggested, no_class=no_class)


def suggest(posterior: torch.Tensor, y: torch.Tensor, flagged: torch.Tensor) -> torch.Tensor:
    """Return the class to suggest for each row: the likeliest, or for a flagged row the likeliest other than its label.

    Args:
        posterior: Class probabilities, shaped (rows, classes).
        y: The given labels, shaped (rows,).
        flagged: Booleans, shaped (rows,).
    """
    others = posterior.scatter(1, y[:, None], -torch.inf)
    return torch.where(flagged, others.argmax(1), posterior.argmax(1))


def audit_of_edits(y: torch.Tensor, edited: torch.Tensor, flagged: torch.Tensor, posterior: torch.Tensor) -> Audit:
    """Return the audit of a method that flags and relabels rows, but gives no probability of error.

    Flagged rows score over a half and the others under it. Within each half, rows are ordered by the probability that
    the model gives to classes other than the label.

    Args:
        y: The given labels, shaped (rows,).
        edited: The labels that the method ended with.
        flagged: Booleans, shaped (rows,).
        posterior: The final model's class probabilities, shaped (rows, classes).
    """
    p_other = 1 - posterior.gather(1, y[:, None])[:, 0]
    suggested = torch.where(edited != y, edited, suggest(posterior, y, flagged))
    return Audit((flagged + p_other) / 2, flagged, suggested, calibrated=False)
