"""Fed3R (Fanì et al., "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers", ICML 2024).

Each site sends the sum of its inputs' outer products and the sum of each class, once. From those the coordinator solves
a ridge regression on the one-hot labels, which equals the fit to the pooled data. Other settings give two similar
methods, AFL and FedCGS.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.frozen_features import FrozenFeatures
from fedgeom.methods.stages.scaling import Scaling
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.network import CLASSIFIER, class_shares
from fedgeom.stats import moments
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative


class Fed3R(Method):
    """The settings of Fed3R, and its stages."""

    name = "fed3r"
    summary = "A linear classifier in closed form, from one upload. It equals the fit to the pooled data."
    paper = "Fanì et al., ICML 2024"
    basis = "official code"
    needs = "frozen features: an encoder's, or from pixels Stage I's"
    trains_locally = False
    scales_inputs = False
    pretrain = 0.3

    ridge: NonNegative = Field(
        0.01, description="The ridge penalty λ. It is added once to the pooled statistics, and applies to the bias too."
    )
    bias: bool = Field(
        True, description="Fit a bias term. To get AFL, set `bias` and `normalise` to false and `ridge` to 0."
    )
    normalise: bool = Field(True, description="Divide each class's weights and bias by the norm of its weights.")
    gaussian: bool = Field(
        False,
        description="Fit FedCGS instead: a Gaussian classifier from the class means and the total covariance plus "
        "the ridge.",
    )

    def check(self, task: Task) -> None:
        task.require_covariances(1, task.network.width, "Fed3R")

    def passes(self, task: Task) -> float:
        return 1

    def stages(self, task: Task) -> list[Stage]:
        if task.from_pixels:
            return [FrozenFeatures(task), ClosedForm(task, self)]
        # The paper takes embeddings as they are. Features in mixed units need scaling, at one more exchange.
        asked = task.mixed_units or getattr(task.model, "scaling", "auto") not in ("auto", "none")
        return [*([Scaling(task)] if asked else []), ClosedForm(task, self)]


class ClosedForm(Survey):
    """One exchange of sums, from which the coordinator solves for a linear classifier."""

    name = "solution"

    def __init__(self, task: Task, settings: Fed3R) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {
            "products": Upload("sum", "sum of the inputs' outer products"),
            "classes": Upload("sum", "count and sum of each class"),
        }

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return Exchange(self.task.sites, round=1) if number == 0 else None

    def site_step(self, visit: Visit) -> Outcome:
        x = visit.samples.x.double()
        return Outcome({"products": x.T @ x, "classes": moments.class_sums(x, visit.samples.y, len(self.task.classes))})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        solve = self._gaussian if self.settings.gaussian else self._regression
        counts, sums = replies["classes"]["counts"].double(), replies["classes"]["sums"]
        weight, bias = solve(replies["products"], counts, sums)
        layer = dict(zip(CLASSIFIER, (weight.float(), torch.where(counts > 0, bias, -1e9).float()), strict=True))
        if Scaling.name not in state:
            layer |= {"input.shift": torch.zeros(sums.shape[1]), "input.scale": torch.ones(sums.shape[1])}
        return layer | class_shares(counts)

    def _regression(self, products: torch.Tensor, counts: torch.Tensor, sums: torch.Tensor) -> tuple[torch.Tensor, ...]:
        targets = torch.cat([sums, counts[:, None] * self.settings.bias], dim=1)
        gram = torch.block_diag(products, counts.new_zeros(1))
        gram[-1] = gram[:, -1] = targets.sum(0) * self.settings.bias
        solution = self._solve(gram, targets)
        if self.settings.normalise:
            solution = solution / solution[:, :-1].norm(dim=1, keepdim=True).clamp(min=1e-6)
        return solution[:, :-1], solution[:, -1]

    def _gaussian(self, products: torch.Tensor, counts: torch.Tensor, sums: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rows, total, means = counts.sum(), sums.sum(0), moments.class_means(counts, sums)
        weight = self._solve((products - total.outer(total) / rows) / (rows - 1), means)
        return weight, (counts / rows).log() - (weight * means).sum(1) / 2

    def _solve(self, matrix: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Solve by least squares, because without a ridge the matrix may be singular."""
        ridged = matrix + self.settings.ridge * torch.eye(len(matrix), dtype=matrix.dtype)
        return torch.linalg.lstsq(ridged, rows.T, driver="gelsd").solution.T

    def model(self, state: State) -> Tensors:
        return state[self.name]
