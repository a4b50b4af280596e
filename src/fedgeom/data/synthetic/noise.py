"""Ways to corrupt labels, which are the kinds of the `[noise]` table. docs/simulation.md compares them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from fedgeom.core.random import Key
from fedgeom.data.groups import SiteRows
from fedgeom.data.synthetic import flips
from fedgeom.data.synthetic.splits import floor
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.settings import Count, NonNegative, Settings, Share


def _rising(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError("it should be [lowest, highest]")
    return bounds


Range = Annotated[list[Share], AfterValidator(_rising)]
_RATE = "The fraction of the labels that are changed."
_SCOPE = "`global` draws a wrong label from all classes, and `local` from the classes that the site holds."
_RANGE = "The lowest and the highest noise rate that a site can have."
_NOISY_SITES = "The fraction of the sites that have wrong labels (ρ)."


@dataclass(frozen=True)
class Population:
    """What a noise model may use: all rows' flat inputs and true labels, the number of classes, and the split."""

    x: np.ndarray
    y: np.ndarray
    classes: int
    sites: SiteRows


@dataclass(frozen=True)
class _Site:
    name: str
    place: int
    rows: np.ndarray
    y: np.ndarray
    rng: np.random.Generator

    def rate_within(self, bounds: list[float]) -> float:
        return self.rng.uniform(bounds[0], bounds[1])

    def random_rows(self, rate: float) -> np.ndarray:
        """Draw exactly ⌊rate·n⌋ of the site's rows."""
        return self.rng.choice(len(self.y), floor(rate * len(self.y)), replace=False)


class Noise(Settings):
    """The base of all noise models, which itself changes no label."""

    kind: str = "none"

    def corrupt(self, data: Population, key: Key) -> np.ndarray:
        """Return the class number that each row is labelled with at its site."""
        return data.y


class _SiteBySite(Noise):
    def corrupt(self, data: Population, key: Key) -> np.ndarray:
        labels = data.y.copy()
        for site in _sites(data, key):
            chosen, new = self._changes(site, data, key)
            labels[site.rows[chosen]] = new
        return labels

    @abstractmethod
    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """Return which of a site's rows get a new label, and those labels. `key` is common to all sites."""


class FedRGNoise(_SiteBySite):
    """FedRG's noise: the same share of every class at every site flips to any other class, or to the previous one."""

    rate: Share = Field(0.4, description=_RATE)
    scope: Literal["global", "local"] = Field("global", description=_SCOPE)

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        held = np.unique(site.y)
        by_class = [site.rng.permutation(np.flatnonzero(site.y == label)) for label in held]
        chosen = np.concatenate([rows[: floor(self.rate * len(rows))] for rows in by_class])
        choices = held if self.scope == "local" and len(held) > 1 else np.arange(data.classes)
        return chosen, _flip(self.kind, site.y[chosen], choices, site.rng)


class FedNoisy(_SiteBySite):
    """FedNoisy's noise, which ignores classes: one rate for the pooled rows, or if local one for each site."""

    rate: Share = Field(0.4, description=_RATE)
    scope: Literal["global", "local"] = Field("global", description=_SCOPE)
    rate_range: Range = Field([0.3, 0.5], description=_RANGE)
    block: Annotated[int, Field(ge=2)] | None = Field(
        None,
        description="`fednoisy-next` flips labels within blocks of this many consecutive classes. Use 5 for CIFAR-100.",
    )

    def described(self, defaults: bool = True) -> dict[str, Any]:
        unused = {"rate" if self.scope == "local" else "rate_range", "" if self.kind == "fednoisy-next" else "block"}
        return self.model_dump(exclude=unused, exclude_defaults=not defaults)

    def corrupt(self, data: Population, key: Key) -> np.ndarray:
        if self.scope == "global":
            data = replace(data, sites={"pooled": np.sort(np.concatenate(list(data.sites.values())))})
        return super().corrupt(data, key)

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        local = self.scope == "local"
        choices = np.unique(site.y) if local else np.arange(data.classes)
        if len(choices) < 2:
            raise InputError(
                f"Site '{site.name}' holds one class, so FedNoisy's local noise has no label to give it. "
                'Raise split.alpha, or set noise.scope = "global".'
            )
        chosen = site.random_rows(site.rate_within(self.rate_range) if local else self.rate)
        if self.kind == "fednoisy-next":
            return chosen, flips.to_next_in_block(site.y[chosen], choices, self.block or data.classes)
        return chosen, flips.to_any_other(site.y[chosen], choices, site.rng)


class FedCorr(_SiteBySite):
    """FedCorr's noise: each site is noisy by chance, and there rows draw a new label, which may be the true one."""

    noisy_sites: Share = Field(0.4, description=_NOISY_SITES)
    rate_range: Range = Field([0.5, 1.0], description=_RANGE)

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.flatnonzero(site.rng.random(len(site.y)) < self._rate(site, data, key))
        return chosen, site.rng.integers(data.classes, size=len(chosen))

    def _rate(self, site: _Site, data: Population, key: Key) -> float:
        noisy = self._noisy(len(data.sites), key.child("noisy sites").rng())
        return site.rate_within(self.rate_range) if noisy[site.place] else 0.0

    def _noisy(self, sites: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random(sites) < self.noisy_sites


class FedNoRo(FedCorr):
    """FedNoRo's variant of FedCorr's noise, with an exact number of noisy sites."""

    rate_range: Range = Field([0.5, 0.7], description=_RANGE)

    def _noisy(self, sites: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(sites) < floor(self.noisy_sites * sites)


class InstanceModel(FedNoRo):
    """At FedNoRo's noisy sites, rows that a linear probe finds hard take the wrong classes that it prefers."""

    def corrupt(self, data: Population, key: Key) -> np.ndarray:
        probabilities = flips.probe_probabilities(data.x, data.y, data.classes, key.child("probe").rng())
        return super().corrupt(replace(data, x=probabilities), key)

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        probabilities, count = data.x[site.rows], floor(self._rate(site, data, key) * len(site.y))
        chosen = flips.hardest(probabilities, site.y, int(count), site.rng)
        return chosen, flips.draw_classes(flips.without_true_class(probabilities[chosen], site.y[chosen]), site.rng)


class InstanceProjection(_SiteBySite):
    """Each row flips by chance, to a class that a random projection of its input favours."""

    rate: Share = Field(0.4, description=_RATE)
    scale: NonNegative = Field(
        5.0, description="The norm to which each input is scaled before it is projected. 0 makes the noise symmetric."
    )
    shared_projection: bool = Field(
        True, description="Use one projection for all sites. If false, each site confuses different classes."
    )

    def corrupt(self, data: Population, key: Key) -> np.ndarray:
        # Truncation would turn a rate of 0 into 0.08.
        return super().corrupt(data, key) if self.rate else data.y

    def row_rates(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw each row's chance of flipping, from a normal distribution about `rate` that is truncated to [0, 1]."""
        from scipy.stats import truncnorm

        bounds = (-self.rate / 0.1, (1 - self.rate) / 0.1)
        return truncnorm.rvs(*bounds, loc=self.rate, scale=0.1, size=count, random_state=rng)

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        x = data.x[site.rows].astype(np.float64)
        x *= self.scale / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
        key = key.child("projection", "" if self.shared_projection else site.name)
        scores = np.empty((len(x), data.classes))
        for label in np.unique(site.y):
            projection = key.child(int(label)).rng().standard_normal((x.shape[1], data.classes))
            scores[site.y == label] = x[site.y == label] @ projection
        probabilities = flips.projected_probabilities(scores, site.y, self.row_rates(len(x), site.rng))
        return np.arange(len(x)), flips.draw_classes(probabilities, site.rng)


class Group(Settings):
    """Sites that share one kind of noise and one range of rates."""

    kind: Literal["symmetric", "pairflip", "clean"]
    sites: Count | None = None
    rate_range: Range | None = None


class Rising(_SiteBySite):
    """FNBench's noise: sites form groups, and within each group the rate rises from site to site."""

    rate_range: Range = Field([0.0, 0.4], description=_RANGE)
    groups: Annotated[list[Group], Field(min_length=1)] = Field(
        default_factory=lambda: [Group(kind="symmetric")],
        description="A list of groups of sites. Each is a table with a `kind` (symmetric, pairflip or clean), and "
        "optionally its number of `sites` and its `rate_range`. Groups without `sites` divide the "
        "remaining sites evenly.",
    )

    def schedule(self, sites: int) -> list[tuple[str, float]]:
        """Return each site's kind and rate. The last site of a group stops one step short of the highest rate."""
        unsized = sum(group.sites is None for group in self.groups)
        spare = sites - sum(group.sites or 0 for group in self.groups)
        if spare < 0 or (spare and not unsized):
            raise InputError(f"The sites of noise.groups add up to {sites - spare}, but there are {sites}.")
        shared_sizes = map(len, np.array_split(range(spare), max(unsized, 1)))
        schedule: list[tuple[str, float]] = []
        for group in self.groups:
            size = group.sites or next(shared_sizes)
            low, high = (0, 0) if group.kind == "clean" else group.rate_range or self.rate_range
            schedule += [(group.kind, low + (high - low) * place / size) for place in range(size)]
        return schedule

    def _changes(self, site: _Site, data: Population, key: Key) -> tuple[np.ndarray, np.ndarray]:
        kind, rate = self.schedule(len(data.sites))[site.place]
        chosen = site.random_rows(rate)
        return chosen, _flip(kind, site.y[chosen], np.arange(data.classes), site.rng)


class Mixed(Rising):
    """FNBench's mixture: half the sites rise with symmetric noise, and half with pairflip."""

    groups: Annotated[list[Group], Field(min_length=1)] = Field(
        default_factory=lambda: [Group(kind="symmetric"), Group(kind="pairflip")],
        description=Rising.model_fields["groups"].description,
    )


NOISES: dict[str, type[Noise]] = {
    "none": Noise,
    "symmetric": FedRGNoise,
    "pairflip": FedRGNoise,
    "fednoisy-symmetric": FedNoisy,
    "fednoisy-next": FedNoisy,
    "fedcorr": FedCorr,
    "fednoro": FedNoRo,
    "rising": Rising,
    "mixed": Mixed,
    "instance-projection": InstanceProjection,
    "instance-model": InstanceModel,
}


def _sites(data: Population, key: Key) -> list[_Site]:
    return [
        _Site(name, place, rows, data.y[rows], key.child("site", name).rng())
        for place, (name, rows) in enumerate(data.sites.items())
    ]


def _flip(kind: str, y: np.ndarray, choices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return flips.to_neighbour(y, choices, -1) if kind == "pairflip" else flips.to_any_other(y, choices, rng)
