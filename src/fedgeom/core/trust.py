"""Whether an audit can be believed, for a site and for each of its classes.

A method puts a `Doubt` in its audit. The summary and the review page turn it into a verdict, a reason and a remedy.
"""

from enum import StrEnum
from typing import NamedTuple

from fedgeom.core.record import Record

TRUSTED, DOUBTFUL, UNTRUSTWORTHY = "trusted", "doubtful", "untrustworthy"
SMALL_SITE = 100
"""With fewer rows, a site's figures say little."""


class Doubt(StrEnum):
    """A reason not to believe an audit. The values are stored in checkpoints, so they are fixed."""

    NO_SIGNAL = "no-signal"
    UNRECOGNISED = "unrecognised"
    MOSTLY_WRONG = "mostly-wrong"
    RARE_CLASS = "rare-class"
    BLURRED = "blurred"
    SCARCE_CLASS = "scarce-class"
    SMALL_SITE = "small-site"
    WEAK_FLAGS = "weak-flags"
    PRIVACY_NOISE = "privacy-noise"
    CONTRADICTED = "contradicted"
    DOUBTFUL_CLASSES = "doubtful-classes"
    OTHER_SCALE = "other-scale"
    OTHER_ENCODER = "other-encoder"


class Verdict(NamedTuple):
    """What the user is told about one doubt."""

    verdict: str
    reason: str
    remedy: str


_OTHER_FEATURES = "Try another encoder or image size, or for a table, more informative columns."
_ONE_ENCODER = "Embed every site's images with the same encoder, and normalise them all alike."
_VERDICTS = {
    Doubt.NO_SIGNAL: Verdict(
        UNTRUSTWORTHY, "The inputs say next to nothing about the labels, so none is flagged.", _OTHER_FEATURES
    ),
    Doubt.UNRECOGNISED: Verdict(
        UNTRUSTWORTHY,
        "The model can barely classify these rows, so a flag may only mean that a row is hard.",
        _OTHER_FEATURES,
    ),
    Doubt.MOSTLY_WRONG: Verdict(
        DOUBTFUL, "Over half the labels look wrong.", "Check that the classes are named alike at every site."
    ),
    Doubt.RARE_CLASS: Verdict(
        UNTRUSTWORTHY,
        "Too few rows have this label, so none is flagged.",
        "Check them all. If the class is real, add more.",
    ),
    Doubt.BLURRED: Verdict(
        DOUBTFUL,
        "The model often mistakes these rows' classes, so expect false flags and missed errors.",
        _OTHER_FEATURES,
    ),
    Doubt.SCARCE_CLASS: Verdict(DOUBTFUL, "Few rows have this label, so it may be poorly learnt.", "Add more of them."),
    Doubt.WEAK_FLAGS: Verdict(
        DOUBTFUL,
        "The private model is unsure of the flagged rows, so many flags may only mark hard ones.",
        "Check a sample of the flags first. More rows or a larger ε would improve them.",
    ),
    Doubt.PRIVACY_NOISE: Verdict(
        DOUBTFUL,
        "The privacy noise was large for this many rows, so expect false flags and missed errors.",
        "More rows, fewer classes or a larger ε would help.",
    ),
    Doubt.SMALL_SITE: Verdict(
        DOUBTFUL,
        f"The site has too few rows (under {SMALL_SITE}) to estimate its label noise.",
        "Add more rows, or check every label.",
    ),
    Doubt.CONTRADICTED: Verdict(
        DOUBTFUL,
        "The sites contradict each other, and the model follows whichever side has more rows.",
        "Look at a few such rows from each side, and rename the classes where they are wrong.",
    ),
    Doubt.OTHER_SCALE: Verdict(
        UNTRUSTWORTHY, "The site's embeddings are on another scale than the other sites'.", _ONE_ENCODER
    ),
    Doubt.OTHER_ENCODER: Verdict(
        UNTRUSTWORTHY, "The site's embeddings seem to come from another encoder than the other sites'.", _ONE_ENCODER
    ),
    Doubt.DOUBTFUL_CLASSES: Verdict(
        DOUBTFUL, "The audit of most of the site's classes is in doubt.", "See the reason given for each class."
    ),
}


def verdict_of(doubt: str | None) -> Record:
    """Return the `verdict` for a doubt, with its `reason` and `remedy`. With no doubt, the verdict is trusted."""
    return {"verdict": TRUSTED} if doubt is None else _VERDICTS[Doubt(doubt)]._asdict()


def verdicts_of(doubts: Record) -> Record:
    """Return an audit's `doubts` as summary.json has them: the site's verdict, and each class's under `classes`."""
    classes = {name: verdict_of(doubt) for name, doubt in doubts["classes"].items()}
    return verdict_of(doubts["site"]) | {"classes": classes}
