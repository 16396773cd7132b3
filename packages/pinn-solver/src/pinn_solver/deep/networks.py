"""The networks that a trainer asks for, and the affine Fourier ones that it gets by default."""

from collections.abc import Collection, Mapping
from typing import Protocol

import attrs
import torch
from torch import nn

from affine_fourier import NetworkSettings, build_network, continue_from


class NetworkFactory(Protocol):
    def __call__(
        self,
        bounds: Mapping[str, tuple[float, float]],
        extra: int,
        outputs: int,
        widening: float,
        parent: nn.Module | None,
        generator: torch.Generator,
    ) -> nn.Module:
        """A float64 pointwise module with `outputs` of about size 1.

        Its inputs are the coordinates `bounds`, then `extra` more that span about 1. Its layers
        are `widening` times their first width. It computes what `parent` does, if there is one.
        """


def affine_fourier_network(
    settings: NetworkSettings,
    periodic: Collection[str],
    bounds: Mapping[str, tuple[float, float]],
    extra: int,
    outputs: int,
    widening: float,
    parent: nn.Module | None,
    generator: torch.Generator,
) -> nn.Module:
    """With its first two arguments given, a `NetworkFactory`."""
    # The extra inputs come last, under names that no coordinate has.
    names = [f"extra{index}" for index in range(extra)]
    inputs = ";".join([settings.inputs, *names]) if settings.inputs.strip("; ") else ""
    settings = attrs.evolve(settings.widened(widening), inputs=inputs)
    bounds = {**bounds, **dict.fromkeys(names, (0.0, 1.0))}
    network = build_network(settings, bounds, outputs, periodic, generator, torch.float64)
    if parent is not None:
        continue_from(parent, network)
    return network
