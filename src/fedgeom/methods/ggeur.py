"""GGEUR (Ma et al., "Geometric Knowledge-Guided Localized Global Distribution Alignment for Federated Learning", CVPR
2025).

The sites pool the covariance of each class. Each site then fills its classes with synthetic embeddings, drawn with that
covariance around its own rows (Step 1) and around the class means of other domains (Step 2). It is one stage before the
host's training. The synthetic rows are regenerated from a key whenever they are needed, and are never stored.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.samples import UNREVIEWED, Samples
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import AddOn, Task
from fedgeom.methods.stages.scaling import Scaling
from fedgeom.models.network import class_shares
from fedgeom.stats import moments
from fedgeom.utils.errors import InputError, require_room
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative, Positive


class GGEUR(AddOn):
    """The settings of GGEUR, an add-on that puts `Filling` before its host's training."""

    name = "ggeur"
    summary = "Add-on: fills each site's classes with points shaped by the pooled class covariances."
    paper = "Ma et al., CVPR 2025"
    basis = "official code"
    needs = "frozen embeddings"
    from_pixels = False

    per_class: Count | None = Field(
        None,
        description="Each site generates rows until a class has this many (M). The default is the class's number "
        "of rows over all sites.",
    )
    anchor: Literal["local", "global"] = Field(
        "local",
        description="Generate rows around the site's own rows (`local`, as published), or around the class mean "
        "of all sites (`global`).",
    )
    absent: Literal["skip", "fill"] = Field(
        "skip",
        description="For a class that has no anchor at a site, generate nothing (`skip`), or generate rows around "
        "the global class mean (`fill`).",
    )
    prototypes: bool | None = Field(
        None,
        description="Also generate rows around the other domains' class means (the paper's Step 2). By default "
        "this is on if the split is by domain. With another split, each site counts as a domain.",
    )
    offsets: Literal["geometry", "isotropic", "none"] = Field(
        "geometry",
        description="The noise added to an anchor. `geometry` has the class's covariance. The other two are "
        "controls: `isotropic` has the same total variance, and `none` makes plain copies.",
    )
    exponent: Positive = Field(
        0.5,
        description="The noise along an eigenvector is scaled by the eigenvalue to this power. The authors' "
        "slides use 1.",
    )
    centred: bool = Field(
        True, description="Centre each site's covariance. The authors' slides use the uncentred form."
    )
    coverage: Annotated[float, Field(gt=0, le=1)] = Field(
        1.0,
        description="For each class, pool only the largest sites that together hold this fraction of its rows. "
        "The official code uses 0.8.",
    )
    ridge: NonNegative = Field(1e-6, description="A constant added to every eigenvalue.")

    def cautions(self, task: Task) -> list[str]:
        return ["one site has nothing to fill, unless per_class is set."] * (
            len(task.sites) == 1 and not self.per_class
        )

    def rows_after(self, rows: int, task: Task) -> int:
        return max(rows, len(task.sites) * (len(task.classes) * self.per_class if self.per_class else rows))

    def extend(self, stages: list[Stage], task: Task) -> list[Stage]:
        if not any(stage.uploads for stage in stages):
            raise InputError("This method learns nothing from the sites, so GGEUR would do nothing for it.")
        # After scaling, so that the host trains in the same units with and without the new points.
        place = 1 if isinstance(stages[0], Scaling) else 0
        return [*stages[:place], Filling(task, self), *stages[place:]]


class Filling(Stage):
    """Pools the class statistics in one or two exchanges, and adds the synthetic rows to later stages' samples."""

    name = "ggeur"

    def __init__(self, task: Task, settings: GGEUR) -> None:
        self.task = task
        self.settings = settings
        self.classes, self.width = len(task.classes), task.shape[0]
        self.step_two = task.domains is not None if settings.prototypes is None else settings.prototypes
        self.domains = dict(zip(task.sites, task.domains or task.sites, strict=True))
        self.length = 1 if settings.coverage == 1 else 2
        self.uploads = {
            "totals": Upload("sum", "count and sum of each class"),
            "holders": Upload("sum", "whether the site holds each class"),
            "pooled": Upload("sum", "count, sum and sum of outer products of each class"),
        }
        if self.step_two or settings.coverage < 1:
            self.uploads["means"] = Upload("each", "count and sum of each class, for Step 2 or coverage below 1 only")
        require_room(len(task.sites) * self.classes * self.width**2, "GGEUR", "Use fewer sites, or narrower inputs.")
        task.require_covariances(self.classes, self.width, "GGEUR")

    # At the coordinator.

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        message = {"census": number == 0, "pool": number + 1 == self.length}
        if number == 0:
            return Exchange(self.task.sites, message)
        counts = torch.stack([totals["counts"] for totals in state[self.name]["means"].values()])
        covering = zip(self.task.sites, moments.covering(counts, self.settings.coverage), strict=True)
        return Exchange(self.task.sites, message, {site: {"classes": asked} for site, asked in covering})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record = state[self.name] | {name: total for name, total in replies.items() if name != "pooled"}
        rows = len(self.task.sites) * int(self._targets(record["totals"]["counts"]).sum())
        require_room(rows * self.width, "GGEUR", "Lower method.ggeur.per_class.")
        return record | {"shape": self._shape(**replies["pooled"])} if "pooled" in replies else record

    def _shape(self, counts: torch.Tensor, sums: torch.Tensor, products: torch.Tensor) -> torch.Tensor:
        """Return for each class the matrix that turns standard noise into offsets, or for a control one scale."""
        if self.settings.offsets == "none":
            return torch.zeros(self.classes)
        covariances = map(moments.covariance, counts.tolist(), moments.class_means(counts, sums), products)
        exponent, ridge = self.settings.exponent, self.settings.ridge
        factors = torch.stack([moments.sampling_factor(each, exponent, ridge).float() for each in covariances])
        if self.settings.offsets == "isotropic":
            return (factors.square().sum((1, 2)) / self.width).sqrt()
        return factors

    def _targets(self, counts: torch.Tensor) -> torch.Tensor:
        return counts if self.settings.per_class is None else (counts > 0) * self.settings.per_class

    def model(self, state: State) -> Tensors:
        """Return the classes' shares of the training rows, which filling changes."""
        record = state[self.name]
        everywhere = self.step_two or self.settings.absent == "fill"
        counts, fillers = record["totals"]["counts"], len(self.task.sites) if everywhere else record["holders"]
        return class_shares(torch.maximum(counts, fillers * self._targets(counts)))

    def handout(self, state: State, site: str) -> Record:
        record = state[self.name]
        handout = {"shape": record["shape"], "targets": self._targets(record["totals"]["counts"])}
        if self.settings.anchor == "global" or self.settings.absent == "fill":
            handout["means"] = moments.class_means(**record["totals"]).float()
        foreign: dict[str, Tensors] = {}
        for other, totals in record["means"].items() if self.step_two else ():
            if (domain := self.domains[other]) != self.domains[site]:
                foreign[domain] = map_leaves(torch.add, foreign[domain], totals) if domain in foreign else totals
        handout["prototypes"] = {
            str(place): {"held": sums["counts"] > 0, "means": moments.class_means(**sums).float()}
            for place, sums in enumerate(foreign.values())
        }
        return handout

    # At a site.

    def site_step(self, visit: Visit) -> Outcome:
        x, y = visit.samples.x, visit.samples.y
        reply: Record = {}
        if visit.message["census"]:
            reply["totals"] = moments.class_sums(x, y, self.classes)
            reply["holders"] = reply["totals"]["counts"].clamp(max=1)
            if self.step_two or self.settings.coverage < 1:
                reply["means"] = reply["totals"]
        if visit.message["pool"]:
            if "classes" in visit.message:
                asked = visit.message["classes"][y]
                x, y = x[asked], y[asked]
            products = moments.class_products(x, y, self.classes, self.settings.centred)
            reply["pooled"] = moments.class_sums(x, y, self.classes) | {"products": products}
        return Outcome(reply)

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        real = {"x": samples.x, "y": samples.y, "groups": samples.groups}
        if samples.second_view is not None:
            real["second_view"] = samples.second_view
        parts = [real]
        for label, name in enumerate(self.task.classes):
            members = {column: values[samples.y == label] for column, values in real.items()}
            parts += self._new_rows(members, label, handout, key.child(name))
        rows = map_leaves(lambda *columns: torch.cat(columns), *parts)
        if samples.before_review is not None:
            added = len(rows["y"]) - len(samples)
            rows["before_review"] = torch.nn.functional.pad(samples.before_review, (0, added), value=UNREVIEWED)
        return Samples(**rows, synthetic=len(rows["y"]) - samples.real)

    def _new_rows(self, members: Tensors, label: int, handout: Record, key: Key) -> list[Tensors]:
        """Draw one class's synthetic rows. The site's rows and each prototype are equally likely as their source."""
        held, rng = len(members["y"]), key.child("anchors").rng()
        prototypes = [each["means"][label] for each in handout["prototypes"].values() if each["held"][label]]
        sources: list[torch.Tensor | None] = [*prototypes]
        if held:
            sources.append(handout["means"][label] if self.settings.anchor == "global" else None)
        elif not prototypes and self.settings.absent == "fill":
            sources.append(handout["means"][label])
        missing = int(handout["targets"][label]) - held
        if missing <= 0 or not sources:
            return []

        parts, shape = [], handout["shape"][label]
        for place, count in enumerate(rng.multinomial(missing, [1 / len(sources)] * len(sources))):
            if (centre := sources[place]) is None:
                anchors = torch.from_numpy(rng.choice(held, count, replace=count > held))
                rows = {column: values[anchors] for column, values in members.items()}
            else:
                rows = dict.fromkeys(members, centre.expand(count, -1))
                rows["y"] = torch.full((count,), label)
                rows["groups"] = torch.from_numpy(rng.integers(2**62, size=count))
            noise = key.child("offsets", place).normal(count, self.width)
            offsets = noise @ shape if shape.ndim else noise * shape
            parts.append(rows | {view: rows[view] + offsets for view in ("x", "second_view") if view in rows})
        return parts
