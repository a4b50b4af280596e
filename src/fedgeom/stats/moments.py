"""Means and covariances of each class, as sums that add up over sites. GGEUR and several baselines use them."""

from __future__ import annotations

from fedgeom.utils.lazy import torch


def class_sums(x: torch.Tensor, y: torch.Tensor, classes: int) -> dict[str, torch.Tensor]:
    """Return the `counts` and the float64 `sums` of the rows of `x`, shaped (rows, width), for each label in `y`."""
    sums = torch.zeros(classes, x.shape[1], dtype=torch.float64).index_add(0, y, x.double())
    return {"counts": y.bincount(minlength=classes), "sums": sums}


def class_means(counts: torch.Tensor, sums: torch.Tensor) -> torch.Tensor:
    """Return the means that follow from `class_sums`. A class with no rows has the mean 0."""
    return sums / counts.clamp(min=1)[..., None]


def class_products(x: torch.Tensor, y: torch.Tensor, classes: int, centred: bool = True) -> torch.Tensor:
    """Return Σxxᵀ of each class as an upper triangle, shaped (class, width·(width + 1)/2).

    Without `centred`, n·μμᵀ is added once more. Pooling then gives what GGEUR's slides literally say:
    each site's XXᵀ/n in the place of its covariance.
    """
    upper = _upper(x.shape[1])
    products = torch.zeros(classes, len(upper[0]), dtype=torch.float64)
    for label in y.unique():
        rows = x[y == label].double()
        product = rows.T @ rows
        if not centred:
            product += len(rows) * rows.mean(0).outer(rows.mean(0))
        products[label] = product[upper]
    return products


def covariance(count: int, mean: torch.Tensor, products: torch.Tensor) -> torch.Tensor:
    """Return the covariance (divisor n) of one class's pooled rows, from its summed triangle of `products`."""
    matrix = mean.new_zeros(len(mean), len(mean))
    rows, columns = _upper(len(mean))
    matrix[rows, columns] = matrix[columns, rows] = products / max(count, 1)
    return matrix - mean.outer(mean)


def sampling_factor(covariance: torch.Tensor, exponent: float, ridge: float) -> torch.Tensor:
    """Return F such that εF, for standard normal ε, spreads by (λ + ridge)^exponent along each eigenvector.

    The strongest direction is the first row.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    return (eigenvectors * (eigenvalues.clamp(min=0) + ridge) ** exponent).T.flip(0)


def covering(counts: torch.Tensor, share: float) -> torch.Tensor:
    """Return whether each site is among the fewest that hold `share` of a class, for `counts` shaped (site, class)."""
    ordered, order = counts.sort(dim=0, descending=True, stable=True)
    held_by_larger = ordered.cumsum(0) - ordered
    needed = held_by_larger < share * counts.sum(0).double() - 1e-9
    return torch.zeros_like(needed).scatter(0, order, needed)


def _upper(width: int) -> tuple[torch.Tensor, ...]:
    """Return the row and column numbers of a square matrix's upper triangle."""
    return torch.triu_indices(width, width).unbind()
