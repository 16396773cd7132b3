"""Fifth-order WENO reconstruction (Jiang and Shu 1996), with Z weights (Borges et al. 2008)."""

import torch
from torch import Tensor

GHOSTS = 3


def reconstruct(means: Tensor, dim: int, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The values at the lower and upper face of each cell, but for two cells at each end of `dim`.

    Squared differences under `floor` count as smooth. Mirroring the means swaps the two results.
    """
    count = means.shape[dim] - 4
    steps = means.diff(dim=dim)
    a, b, c, d = (steps.narrow(dim, start, count) for start in range(4))
    bends = 13 / 3 * steps.diff(dim=dim).square()
    slopes = (torch.add(a, b, alpha=-3), b + c, torch.add(d, c, alpha=-3))
    roughness = [torch.addcmul(bends.narrow(dim, n, count), s, s) for n, s in enumerate(slopes)]
    contrast = roughness[0] - roughness[2]
    below, middle, above = (1 + (contrast / (each + floor)).square() for each in roughness)

    def towards(
        weights: tuple[Tensor, Tensor], a: Tensor, b: Tensor, c: Tensor, d: Tensor
    ) -> Tensor:
        behind, ahead = weights
        total = behind * torch.add(b, a, alpha=-0.4)
        total = torch.addcmul(total, middle, torch.add(b, c, alpha=2), value=1.2)
        total = torch.addcmul(total, ahead, torch.add(c, d, alpha=-0.25), value=2.4)
        return total / torch.add(torch.add(behind, middle, alpha=6), ahead, alpha=3)

    centre = means.narrow(dim, 2, count)
    return (
        torch.add(centre, towards((above, below), d, c, b, a), alpha=-5 / 6),
        torch.add(centre, towards((below, above), a, b, c, d), alpha=5 / 6),
    )


def smoothness_floor(values: Tensor, dimensions: int) -> Tensor:
    """A millionth of the variance over the last `dimensions`, so that units change nothing."""
    dims = tuple(range(-dimensions, 0))
    return 1e-6 * (values - values.mean(dims, True)).square().mean(dims, True) + 1e-30
