"""How well a roll-out follows its reference, or keeps its statistics."""

import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from inc_hybrid.hybrid.statistics import Targets, profiles

VALID = 0.8
"""A roll-out is valid until its R², averaged over the starts, falls below this."""


@attrs.frozen
class Score:
    """Curves have one entry for each sampled step, and are infinite after a blow-up."""

    mse: Tensor
    r2: Tensor
    valid_steps: int
    mean_flow_mse: float
    """Of each start's mean in time."""
    drift: float
    """The largest error in the mean of the first channel."""
    seconds: float
    """Processor time for all the starts together."""

    @property
    def figures(self) -> dict[str, float]:
        return {
            "rollout_mse": float(self.mse.mean()),
            "valid_steps": self.valid_steps,
            "final_r2": float(self.r2[-1]),
            "mean_flow_mse": self.mean_flow_mse,
            "mean_drift": self.drift,
            "rollout_seconds": self.seconds,
        }


def score_states(
    states: Tensor, seconds: float, reference: Tensor, steps: Tensor, mask: Tensor
) -> Score:
    """Both are `(times, starts, channels, *cells)`. Only entries where `mask` is 1 count."""
    found, true = states.flatten(3), reference.flatten(3)
    counted = mask.flatten(2).to(true)
    weights = counted / counted.sum(2, keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (values * weights).sum(-1).double().nan_to_num(math.inf, math.inf)

    gaps = found - true
    squares = mean(gaps.square()).mean(2)
    r2 = (1 - squares / mean((true - mean(true)[..., None].to(true)).square()).mean(2)).mean(1)
    valid = int((r2 >= VALID).int().cumprod(0).sum())
    return Score(
        squares.mean(1),
        r2,
        int(steps[valid - 1]) if valid else 0,
        float(mean(gaps.mean(0).square()).mean()),
        float(mean(gaps)[:, :, 0].abs().max()),
        seconds,
    )


@attrs.frozen
class StatisticsScore:
    mse: Tensor
    """Of the statistics up to each sampled step, in units of the fluctuation."""
    mean_error: float
    """The largest relative gap in a mean, wherever that exceeds its fluctuation."""
    rms_error: float
    """The largest gap in a fluctuation, over its peak."""
    least_fluctuation: float
    """The weakest fluctuation of any channel at any time, over its target: 0 once laminar."""
    seconds: float
    profiles: Tensor
    targets: Targets

    @property
    def figures(self) -> dict[str, float]:
        return {
            "rollout_mse": float(self.mse[-1]),
            "mean_error": self.mean_error,
            "rms_error": self.rms_error,
            "least_fluctuation": self.least_fluctuation,
            "rollout_seconds": self.seconds,
        }


def score_statistics(moments: Tensor, seconds: float, targets: Targets) -> StatisticsScore:
    """`moments` is `(times, 2, channels, *cells)`."""
    counts = torch.arange(1, len(moments) + 1).to(moments).view(-1, *[1] * (moments.ndim - 1))
    running = moments.cumsum(0) / counts
    found, (mean, fluctuation) = profiles(running[-1:])[0], targets.values.abs()
    gaps = ((found - targets.values).abs() * targets.given).nan_to_num(math.inf, math.inf)
    mean_error = float(torch.where(mean > fluctuation, gaps[0] / mean, 0).max())
    peaks = fluctuation.flatten(1).amax(1).clamp(min=1e-15)
    rms_error = float((gaps[1].flatten(1).amax(1) / peaks).max())
    levels = profiles(moments)[:, 1].flatten(2).norm(dim=2) / targets.values[1].flatten(1).norm(
        dim=1
    )
    mse = targets.gaps(running).square().flatten(1).mean(1).nan_to_num(math.inf, math.inf).cpu()
    least = float(levels.nan_to_num(0, 0).min())
    return StatisticsScore(mse, mean_error, rms_error, least, seconds, found.cpu(), targets)


def worst(scores: Sequence[StatisticsScore]) -> StatisticsScore:
    """Each figure of the start that does worst in it, and the profiles of the worst in all."""
    return attrs.evolve(
        max(scores, key=lambda score: float(score.mse[-1])),
        mean_error=max(score.mean_error for score in scores),
        rms_error=max(score.rms_error for score in scores),
        least_fluctuation=min(score.least_fluctuation for score in scores),
    )
