"""fedjoint: a linear classifier and each site's labelling errors, fitted together by likelihood.

The coordinator sees only sums. docs/methods/fedjoint.md gives the objective and the pseudocode. In the order of a run,
`whitening` prepares the features, `fit` is the coordinator's loop, `site_fit` and `noise_fit` are a site's part in it,
`candidates` chooses the model, `auditing` judges the labels, and `verdicts` judges the audit. The constants are in
`stats/constants.py`.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.fedjoint.candidates import Selection
from fedgeom.methods.fedjoint.cross_validation import CrossValidation
from fedgeom.methods.fedjoint.fine_tuning import FineTuning
from fedgeom.methods.fedjoint.fit import JointFit
from fedgeom.methods.fedjoint.readout import Readout
from fedgeom.methods.fedjoint.whitening import Whitening
from fedgeom.methods.stages.frozen_features import FrozenFeatures
from fedgeom.utils.settings import Count, Positive


class FedJoint(Method):
    """The settings in `[method.fedjoint]`, and the stages that follow from them."""

    name = "fedjoint"
    summary = "Fits the classifier and each site's label noise together, by maximum likelihood. Needs no tuning."
    paper = "This project"
    basis = "original"
    trains_locally = False
    scales_inputs = False
    reads_layers = True
    pretrain = 0.3

    exchanges: Annotated[int, Field(ge=6)] = Field(
        12,
        description="The number of exchanges in the fit, including the first and the last. Collecting statistics "
        "for `--abstain` adds one, and so does deciding whether to use the encoder's inner layers.",
    )
    penalties: Annotated[list[Positive], Field(min_length=1)] = Field(
        [0.3, 0.1, 1.0],
        description="The L2 penalties to choose from. The fit starts with the first. If there are several and the "
        "largest does best, three times that value is tried too.",
    )
    likelihood: Literal["auto", "joint", "conditional"] = Field(
        "auto",
        description="`joint` treats a row's site as evidence of its class, which suits label skew. `conditional` "
        "does not, which suits domain shift. `auto` fits both and chooses.",
    )
    errors: Literal["auto", "scattered", "confusions"] = Field(
        "auto",
        description="The model of label noise: `scattered` is uniform, and `confusions` is class-conditional. "
        "`auto` fits both and chooses.",
    )
    min_class_rows: Count = Field(
        20, description="A label is never flagged if fewer rows than this have it, counted over all sites."
    )
    fine_tune: bool = Field(
        True,
        description="When training from pixels, use the rounds after Stage I to fine-tune the network on the "
        "corrected labels.",
    )

    def passes(self, task: Task) -> float:
        if task.from_pixels:
            return 1 + super().passes(task) * self.fine_tune
        return self.exchanges * len(task.classes) / 5

    def stages(self, task: Task) -> list[Stage]:
        one_form = len(task.sites) == 1  # The two coincide then.
        forms = [self.likelihood] if self.likelihood != "auto" else ["conditional", "joint"][one_form:]
        errors = [self.errors] if self.errors != "auto" else ["scattered", "confusions"]
        fit = JointFit(task, Selection(forms, errors, self.penalties), self.exchanges - 2, self.min_class_rows)
        if not task.from_pixels:
            has_layers = task.encoder and task.encoder.widths
            return [
                Readout(task, self.penalties[0]) if has_layers else Whitening(task),
                fit,
                CrossValidation(task, fit),
            ]
        stages = [FrozenFeatures(task), Whitening(task), fit]
        return [*stages, FineTuning(task, fit)] if self.fine_tune else stages
