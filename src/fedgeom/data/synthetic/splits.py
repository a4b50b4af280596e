"""Ways to split one data set among simulated sites, which are the kinds of the `[split]` table."""

from __future__ import annotations

import hashlib
import os
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.data.groups import SiteRows, rows_by_value
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.settings import Count, Positive, Settings

_MOST_SHARES = 10_000_000
_MOST_ATTEMPTS = 20_000
"""A split that must be redrawn gives up after so many shares or attempts: a few seconds at most."""


def floor(value: float | np.ndarray) -> np.ndarray:
    """Round down as on paper. In floating point, 0.29 × 100 falls short of 29."""
    return np.floor(np.asarray(value) + 1e-9).astype(np.int64)


class Split(Settings):
    """The base of all splits."""

    kind: str


class Rule(Split):
    """The base of the splits that are drawn at random."""

    @abstractmethod
    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        """Return each site's row numbers, in ascending order.

        Args:
            y: Each row's true class number.
            classes: The class names, for messages.
            domains: Each row's value in the column that the split names, if it names one.
            key: The source of randomness.
        """


class IID(Rule):
    """Gives every site an equal number of random rows."""

    sites: Count = Field(10, description="The number of sites.")

    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        self._require_rows(len(y), least=1)
        return self._numbered(np.array_split(key.rng().permutation(len(y)), self.sites))

    def _require_rows(self, rows: int, least: int) -> None:
        if self.sites * least > rows:
            remedy = "Lower split.sites" + (" or split.min_rows" if least > 1 else "")
            raise InputError(f"{rows:,} rows cannot give {self.sites:,} sites {least} each. {remedy}.")

    def _numbered(self, parts: Sequence[np.ndarray]) -> SiteRows:
        digits = len(str(self.sites - 1))
        return {f"site-{number:0{digits}}": np.sort(rows) for number, rows in enumerate(parts)}

    def _assign_counts(self, y: np.ndarray, counts: np.ndarray, key: Key) -> SiteRows:
        """Give each site as many random rows of each class as `counts`, shaped (class, site), says."""
        shuffled = key.child("rows").rng().permutation(len(y))
        by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
        owners = np.repeat(np.tile(np.arange(self.sites), len(counts)), counts.flatten())
        by_site = by_class[np.argsort(owners, kind="stable")]
        return self._numbered(np.split(by_site, counts.sum(0).cumsum()[:-1]))


class Dirichlet(IID):
    """FedRG's label skew: each class is shared by a Dirichlet draw among the sites that are below an even size.

    The split is drawn again until every site has `min_rows` rows.
    """

    alpha: Positive = Field(
        0.1, description="The concentration of the Dirichlet distribution. Smaller values give more label skew."
    )
    min_rows: Count = Field(10, description="The minimum number of rows at a site.")

    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        self._require_rows(len(y), self.min_rows)
        sizes, rng = np.bincount(y, minlength=len(classes)), key.child("shares").rng()
        attempts = min(_MOST_ATTEMPTS, max(1, _MOST_SHARES // (len(sizes) * self.sites)))
        at_once = min(attempts, 50)
        for _ in range(attempts // at_once):
            counts = self._draw(sizes, at_once, rng)
            fit = (counts.sum(2) == sizes).all(1) & (counts.sum(1) >= self.min_rows).all(1)
            if fit.any():
                return self._assign_counts(y, counts[fit.argmax()], key)
        raise InputError(
            f"In {attempts:,} draws, no split of {len(y):,} rows gave each of {self.sites:,} sites "
            f"{self.min_rows} rows. Raise split.alpha, lower split.sites or split.min_rows, or set "
            'split.kind = "dirichlet-floor".'
        )

    def _draw(self, sizes: np.ndarray, attempts: int, rng: np.random.Generator) -> np.ndarray:
        """Counts shaped (attempt, class, site). A class with no site to go to is left out."""
        counts = np.zeros((attempts, len(sizes), self.sites), np.int64)
        held = np.zeros((attempts, self.sites), np.int64)
        for label, size in enumerate(sizes):
            shares = rng.dirichlet([self.alpha] * self.sites, attempts) * (held < sizes.sum() / self.sites)
            cuts = shares.cumsum(1)
            counts[:, label] = np.diff(floor(_ratio(cuts, cuts[:, -1:]) * size), prepend=0)
            held += counts[:, label]
        return counts


class FedCorrSplit(Dirichlet):
    """FedCorr's label skew: each site holds each class by chance, and a class is spread over the sites that hold it."""

    alpha: Positive = Field(
        10.0, description="The concentration of the Dirichlet distribution. Smaller values give more label skew."
    )
    min_rows: Count = Field(1, description="The minimum number of rows at a site.")
    presence: Annotated[float, Field(gt=0, le=1)] = Field(
        0.7, description="The probability that a site holds a given class."
    )

    def _draw(self, sizes: np.ndarray, attempts: int, rng: np.random.Generator) -> np.ndarray:
        holds = rng.random((attempts, len(sizes), self.sites)) < self.presence
        for _ in range(20):
            holds |= ~holds.any(1, keepdims=True) & (rng.random(holds.shape) < self.presence)
            if holds.any(1).all():
                break
        weights = rng.gamma(self.alpha, size=holds.shape) * holds
        total = weights.sum(2, keepdims=True)
        return rng.multinomial(sizes * (total[..., 0] > 0), _ratio(weights, total))


class DirichletFloor(IID):
    """GGEUR's label skew: every site gets one row of each class, and a Dirichlet share of the rest."""

    alpha: Positive = Field(
        0.1, description="The concentration of the Dirichlet distribution. Smaller values give more label skew."
    )

    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        sizes = np.bincount(y, minlength=len(classes))
        held = sizes > 0
        if (short := held & (sizes < self.sites)).any():
            label = int(short.argmax())
            raise InputError(
                f"Class '{classes[label]}' has {sizes[label]} rows, too few to give one to each of "
                f'{self.sites:,} sites. Lower split.sites, or set split.kind = "dirichlet".'
            )
        rest = (sizes - self.sites * held)[:, None]
        shares = key.child("shares").rng().dirichlet([self.alpha] * self.sites, len(sizes))
        cuts = np.minimum(np.rint(shares * rest).astype(np.int64).cumsum(1), rest)
        cuts[:, -1:] = rest
        return self._assign_counts(y, np.diff(cuts, prepend=0) + held[:, None], key)


class ByColumn(Rule):
    """Makes one site for each value of a column, such as each domain."""

    column: str | None = Field(
        None, description="The column that names each row's site. The default is `data.domain_column`."
    )
    share: Annotated[float, Field(gt=0, le=1)] = Field(
        1.0, description="The fraction of its rows that each site keeps."
    )

    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        assert domains is not None
        return {
            name: np.sort(key.child(name).rng().permutation(rows)[: max(1, int(floor(self.share * len(rows))))])
            for name, rows in rows_by_value(domains).items()
        }


class LabelAndDomain(ByColumn):
    """Office-Home-LDS's rule: a site for each domain, which keeps a Dirichlet share of each class."""

    alpha: Positive = Field(
        0.1, description="The concentration of the Dirichlet distribution. Smaller values give more label skew."
    )

    def assign(self, y: np.ndarray, classes: Sequence[str], domains: np.ndarray | None, key: Key) -> SiteRows:
        pools = super().assign(y, classes, domains, key)
        sizes = np.stack([np.bincount(y[rows], minlength=len(classes)) for rows in pools.values()], axis=1)
        rng = key.rng()
        for _ in range(100):
            kept = floor(rng.dirichlet([self.alpha] * len(pools), len(classes)) * sizes)
            if kept.any(0).all():
                break
        else:
            raise InputError(
                f"In 100 draws, some domain such as '{list(pools)[kept.sum(0).argmin()]}' always kept no "
                'rows. Change split.alpha, or set split.kind = "column".'
            )
        sites = {}
        for (name, rows), counts in zip(pools.items(), kept.T, strict=True):
            parts = [rng.permutation(rows[y[rows] == label])[:count] for label, count in enumerate(counts)]
            sites[name] = np.sort(np.concatenate(parts))
        return sites


class FromFile(Split):
    """Takes the sites, and by default their labels too, from a file that `fedgeom split` wrote."""

    path: Any = Field(None, description="A table written by [`fedgeom split`](simulation.md#saving-a-split).")
    labels: bool = Field(
        True, description="Use the file's labels too. If false, only its sites are used, and `[noise]` applies."
    )

    def located(self, folder: Path) -> Self:
        """Return the settings with an absolute path. A relative one starts at `folder`."""
        if not isinstance(self.path, str | os.PathLike):
            raise InputError('With split.kind = "file", set split.path to a file that `fedgeom split` wrote.')
        return self.model_copy(update={"path": str((folder / Path(self.path).expanduser()).absolute())})

    def digest(self) -> str:
        """Return a hash of the file, by which it counts in a run's identity."""
        try:
            return hashlib.sha256(Path(self.path).read_bytes()).hexdigest()[:24]
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None


SPLITS: dict[str, type[Split]] = {
    "iid": IID,
    "dirichlet": Dirichlet,
    "dirichlet-floor": DirichletFloor,
    "fedcorr": FedCorrSplit,
    "column": ByColumn,
    "label-domain": LabelAndDomain,
    "file": FromFile,
}


def _ratio(parts: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(parts, whole, out=np.zeros_like(parts), where=whole > 0)
