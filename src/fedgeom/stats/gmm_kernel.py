"""The EM loop of `gmm` as one Triton kernel. As PyTorch operations it is 700 tiny kernels in each of FedRG's steps."""

import torch
import triton
import triton.language as tl


def log_odds(
    x: torch.Tensor, mask: torch.Tensor, first: torch.Tensor, floor: float, tolerance: float, iterations: int
) -> torch.Tensor:
    """Return the log-odds of the lower component along the last axis, starting from the posteriors `first`."""
    x, mask, first = (tensor.contiguous() for tensor in (x, mask, first))
    result, size = torch.empty_like(x), x.shape[-1]
    block = max(64, triton.next_power_of_2(size))
    with torch.cuda.device_of(x):
        _fit[(x.numel() // size,)](x, mask, first, result, size, floor, tolerance, iterations, block, num_warps=1)
    return result


@triton.jit(do_not_specialize=["size"])
def _fit(
    x_at: tl.tensor,
    mask_at: tl.tensor,
    first_at: tl.tensor,
    result_at: tl.tensor,
    size: tl.tensor,
    floor: tl.constexpr,
    tolerance: tl.constexpr,
    iterations: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fit one batch of `size` values in each program, until its mean log-likelihood settles."""
    places, inside = tl.program_id(0) * size + tl.arange(0, block), tl.arange(0, block) < size
    x = tl.load(x_at + places, inside, 0)
    mask = tl.load(mask_at + places, inside, 0)
    first = tl.load(first_at + places, inside, 0)
    count = tl.sum(mask)
    likelihood, left = count * -1e30, tl.full((), iterations, tl.int32)
    while left > 0:
        one, one_mean = _log_density(x, first * mask, floor)
        other, other_mean = _log_density(x, (1 - first) * mask, floor)
        evidence = tl.maximum(one, other) + tl.log(1 + tl.exp(-tl.abs(one - other)))
        first = tl.exp(one - evidence)
        latest = tl.sum(tl.where(mask > 0, evidence, 0)) / count
        left = tl.where(tl.abs(latest - likelihood) < tolerance, 0, left - 1)
        likelihood = latest
    one, one_mean = _log_density(x, first * mask, floor)
    other, other_mean = _log_density(x, (1 - first) * mask, floor)
    tl.store(result_at + places, tl.where(one_mean <= other_mean, one - other, other - one), inside)


@triton.jit
def _log_density(x: tl.tensor, weights: tl.tensor, floor: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Fit a Gaussian to the weighted `x`. Return ln(weight × density) + c at each value, and the mean."""
    mass = tl.sum(weights) + 1e-15
    mean = tl.sum(weights * x) / mass
    precision = 1 / (tl.abs(tl.sum(weights * x * x) / mass - mean * mean) + floor)
    return (tl.log(mass * mass * precision) - precision * (x - mean) * (x - mean)) / 2, mean
