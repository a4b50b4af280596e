"""The constants of fedjoint, in one place. The method and the mathematics that it uses both read `FEDJOINT`.

They are not settings of a run: users cannot change them, and a run does not record them. docs/methods/fedjoint.md
shows where each one enters.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FedJointConstants:
    """The numbers that shape fedjoint's model and its audit of labels, apart from those in `[method.fedjoint]`."""

    # The heads.
    folds: int = 5
    """The number of heads of each candidate. Each is fitted without one fold, and judges the rows of that fold."""
    shrinkage: float = 3
    """Directions with less than about this many mean variances are damped, not whitened."""
    sharpening: float = 1.5
    """Wrong labels near a border pass for hard rows, so the heads' targets are taken at this multiple of the scale."""
    audit_sharpening: float = 1.2
    """The same for the audit."""
    count_sharpening: float = 42
    """If a share h of the rows has errors that pass for hard inputs, counting uses up to 1 + 42h times the scale."""
    weak_model_error: float = 0.4
    """That sharpening fades with the model's own expected rate of error, and ends at this one."""
    relaxation: float = 1.5
    """The factor on each correction of the class offsets, which by itself falls short."""
    momentum: float = 0.65
    """Of the Newton steps, except the first and the last."""
    gradient_clip: float = 1.0
    """The greatest length of a gradient while a network is fine-tuned."""

    # Priors on a site's counts. A pseudo-count is the weight of a prior, in rows.
    pseudo_counts: float = 5
    """Spread over a site's classes, and over each class's wrong labels, so that none of them is impossible."""
    column_pseudo_counts: float = 6
    """Times √C, the weight of the other sites' pattern in each column of a class-conditional transition matrix."""

    # Priors on the scale of the logits, which is their root mean square, and on the rate of wrong labels.
    usual_scale: float = 2.5
    """The median scale of a task. At this scale, two even classes are told apart in about 95% of the rows."""
    task_spread: float = 0.5
    """The standard deviation of the log scale among tasks."""
    site_spread: float = 0.08
    """The standard deviation of the log scale among the sites of one task."""
    rate_spread: float = 0.035
    """The standard deviation of arcsin √rate among sites that label alike, as between samples of 200 rows."""
    unlike_sites: float = 0.3
    """The chance that a site's rate has nothing to do with the others'."""
    reviewer_error: float = 0.01
    """The chance that a review settles on a wrong class, as far as the scale and the scores are concerned."""
    clean_rate: float = 0.01
    """Labels count as clean if the estimated rate is lower than this."""
    mimicked_rate: float = 0.05
    """Hard rows with clean labels can pass for class-conditional noise of up to this rate."""

    # Decisions.
    to_win: float = 1
    """A candidate must beat a simpler one by this many standard errors."""
    beyond_doubt: float = 2.5
    """A difference of this many standard errors is taken to be real."""
    closable_gap: float = 0.03
    """Uniform noise may still catch up after the first steps if it trails by less than this, in nats for each row."""
    least_skill: float = 0.5
    """Classes are told apart if the expected accuracy is at least this far from chance toward 1."""
    least_precision: float = 0.7
    """An audit is trusted only if at least this share of its flags can be counted on to be right."""
    few_rows: int = 50
    """The audit of a label that fewer rows carry in all is doubtful."""


FEDJOINT = FedJointConstants()
