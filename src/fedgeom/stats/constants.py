"""The constants of fedjoint, in one place. The method and the mathematics that it uses both read `FEDJOINT`.

They are not settings of a run: users cannot change them, and a run does not record them. docs/methods/fedjoint.md
shows where each one enters.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FedJointConstants:
    """Every number that shapes fedjoint's model or audit, apart from the settings in `[method.fedjoint]`."""

    # Features.
    folds: int = 5
    """The number of heads of each candidate. Each is fitted without one fold, and judges the rows of that fold."""
    shrinkage: float = 3
    """Directions with less than about this many mean variances are damped, not whitened."""

    # The noise model. A pseudo-count is the weight of a prior, in rows.
    class_pseudo_counts: float = 5
    """Spread over the classes at each site, so that no class is impossible anywhere."""
    rate_pseudo_counts: float = 200
    """The weight of the pooled rate in a site's rate of uniform noise."""
    column_pseudo_counts: float = 6
    """Times √C, the weight of the other sites' pattern in each column of a class-conditional transition matrix."""
    error_pseudo_counts: float = 5
    """Errors spread evenly over the other labels of each class, so that no confusion is impossible."""
    keep_range: tuple[float, float] = (0.05, 0.997)
    """The bounds on the share of a site's labels that are taken to be right."""

    # Temperatures.
    inverse_temperatures: tuple[float, ...] = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)
    """The factors on the out-of-fold logits, among which each site chooses."""
    temperature_pseudo_counts: float = 30
    """The weight of the pooled likelihood in that choice."""
    temperature_slack: float = 0.68
    """A site as clear as the others may go this far below the pooled factor, which is just over one step."""

    # Fitting the heads.
    sharpening: float = 1.5
    """Heads learn from posteriors that are sharper than calibrated, so that wrong labels near a border pull less."""
    momentum: float = 0.65
    """Of the Newton steps, except the first and the last."""
    gradient_clip: float = 1.0
    """The greatest length of a gradient while a network is fine-tuned."""

    # Choosing among candidates. Margins are in nats a row.
    penalty_margin: float = 0.025
    """Another penalty must win by this, since a blunter head often predicts noisy labels better than a truer one."""
    conditional_margin: float = 0.02
    """The conditional likelihood must win by this, since it wins narrowly even where sites share no class."""
    conditional_margin_if_noisy: float = 0.008
    """The same with many confident errors, which give the joint likelihood room to drift toward predicting sites."""
    confusion_margin: float = 0.008
    """Class-conditional noise must win by this, since it also explains away clean rows that are merely hard."""
    confusion_margin_if_clean: float = 0.025
    """The same with few confident errors."""
    elimination_margin: float = 0.05
    """A noise model that trails by this is dropped halfway."""
    confident_error: float = 0.9
    """A label is a confident error if it is wrong with a higher probability than this."""
    few_confident_errors: float = 0.003
    """As a share of the rows."""
    many_confident_errors: float = 0.1
    """As a share of the rows."""

    # The audit.
    recounts: int = 3
    """The rounds in which a site estimates uniform noise anew, to see whether it has any confident error."""
    softening: float = 0.75
    """The power of the odds that is reported under class-conditional noise, whose odds come out too extreme."""
    no_signal: float = 0.5
    """A pooled inverse temperature this low means that the heads predict nothing out of fold."""
    unrecognised: float = 0.5
    """With a lower pseudo-R², confusions between labels cannot be told from confusions between inputs."""
    blurred: float = 0.6
    """With a lower pseudo-R², an audit is doubtful."""
    scarce_class: int = 50
    """The audit of a label that fewer rows carry in all is doubtful."""
    fewest_for_verdict: int = 10
    """A site needs this many rows of a class for the class's pseudo-R² to count."""


FEDJOINT = FedJointConstants()
