"""The training loss: the L2 error of a roll-out, with gradients through the solver."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from inc_hybrid.correction import Step


def unrolled(
    stepper: Step, state: Tensor, time: float | Tensor, steps: int, recompute: bool = False
) -> list[Tensor]:
    """`state` and each later one. With `recompute`, the backward pass keeps those and no more."""
    states = [state]
    for index in range(steps):
        arguments = states[-1], time + index * stepper.dt, None
        states.append(
            checkpoint(stepper, *arguments, use_reentrant=False)
            if recompute
            else stepper(*arguments)
        )
    return states


def unrolled_loss(
    stepper: Step,
    reference: Tensor,
    time: float | Tensor,
    scale: Tensor | float = 1.0,
    recompute: bool = False,
) -> Tensor:
    """The mean over the steps and the batch of the root-mean-square error, in units of `scale`.

    `reference` is `(steps + 1, batch, channels, *cells)`, and starts at `time`.
    """
    states = torch.stack(unrolled(stepper, reference[0], time, len(reference) - 1, recompute))
    scaled = ((states - reference)[1:] / scale).flatten(2)
    norms: Tensor = scaled.norm(dim=2)
    return norms.mean() / math.sqrt(scaled.shape[2])


def weight_norm(parameters: Iterable[Tensor]) -> Tensor:
    norm: Tensor = torch.cat([parameter.flatten() for parameter in parameters]).norm()
    return norm
