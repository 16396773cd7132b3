"""The training loss: the L2 error of a roll-out, with gradients through the solver."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from inc_hybrid.correction import Corrected


def unrolled_loss(
    stepper: Corrected,
    reference: Tensor,
    time: float | Tensor,
    scale: Tensor | float = 1.0,
    recompute: bool = False,
) -> Tensor:
    """The mean over the steps of the root-mean-square error, in units of `scale`.

    `reference` is `(steps + 1, batch, channels, *cells)`, and starts at `time`. With `recompute`,
    the backward pass keeps one state per step and nothing else.
    """
    state, errors = reference[0], []
    for index, target in enumerate(reference[1:]):
        now = time + index * stepper.dt
        state = (
            checkpoint(stepper, state, now, use_reentrant=False)
            if recompute
            else stepper(state, now)
        )
        errors.append(state - target)
    scaled = (torch.stack(errors) / scale).flatten(1)
    norms: Tensor = scaled.norm(dim=1)
    return norms.mean() / math.sqrt(scaled.shape[1])


def weight_norm(parameters: Iterable[Tensor]) -> Tensor:
    norm: Tensor = torch.cat([parameter.flatten() for parameter in parameters]).norm()
    return norm
