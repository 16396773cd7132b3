"""Convolutions that respect the boundaries, and the activation that all the networks share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

_MOST_COPIES = 1 << 20
"""Of a layer's inputs, one for each tap of the kernel. More would fall out of the cache."""


@attrs.frozen
class Shape:
    """What a network maps: `(batch, inputs, *cells)` to `(batch, outputs, *cells)`."""

    inputs: int
    outputs: int
    cells: tuple[int, ...]
    periodic: tuple[bool, ...]
    width: int = 16
    depth: int = 3


def padded(values: Tensor, margins: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    """Wrapped around along periodic axes, and continued with the last cell at walls."""
    for dim, (margin, wraps) in enumerate(zip(margins, periodic, strict=True), 2):
        count = values.shape[dim]
        if not margin:
            continue
        if wraps and margin <= count:
            ends = [values.narrow(dim, start, margin) for start in (count - margin, 0)]
        elif wraps:
            index = torch.arange(-margin, count + margin, device=values.device) % count
            ends = [values.index_select(dim, part) for part in (index[:margin], index[-margin:])]
        else:
            sizes = [margin if each == dim else -1 for each in range(values.ndim)]
            ends = [values.narrow(dim, start, 1).expand(sizes) for start in (0, count - 1)]
        values = torch.cat([ends[0], values, ends[1]], dim)
    return values


def folded(values: Tensor, patch: int) -> Tensor:
    """`(batch, channels, patchᵈ, *patches)`. The last cell fills up a patch that is not whole."""
    for dim in range(2, values.ndim):
        values = torch.cat(
            [values, *[values.narrow(dim, -1, 1)] * (-values.shape[dim] % patch)], dim
        )
    patches, dims = [count // patch for count in values.shape[2:]], range(2, 2 * values.ndim - 2, 2)
    values = values.reshape(*values.shape[:2], *(n for count in patches for n in (count, patch)))
    inner = values.permute(0, 1, *(dim + 1 for dim in dims), *dims)
    return inner.reshape(*values.shape[:2], -1, *patches)


def unfolded(values: Tensor, patch: int, cells: Sequence[int]) -> Tensor:
    """From `(batch, channels · patchᵈ, *patches)` back to `(batch, channels, *cells)`."""
    count, patches = len(cells), values.shape[2:]
    values = values.unflatten(1, (-1, *[patch] * count))
    values = values.permute(0, 1, *(dim for a in range(count) for dim in (2 + count + a, 2 + a)))
    values = values.reshape(*values.shape[:2], *(patch * n for n in patches))
    for dim, count in enumerate(cells, 2):
        values = values.narrow(dim, 0, count)
    return values


@contextmanager
def without_tf32(on_cuda: bool) -> Iterator[None]:
    """cuDNN otherwise keeps three digits of a float32, and a corrector learns small differences.

    It looks at the setting in the backward pass too.
    """
    if not on_cuda:
        yield
        return
    settings: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


class Convolution(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, periodic: Sequence[bool], size: int = 0, dilation: int = 1
    ) -> None:
        """By default the kernel is 7 cells wide in 1D, and 3 otherwise."""
        super().__init__()
        size = size or (7 if len(periodic) == 1 else 3)
        kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(periodic) - 1]
        self.kernel = kind(inputs, outputs, size, dilation=dilation)
        self._margins, self._periodic = [size // 2 * dilation] * len(periodic), periodic
        self.traced = False
        """Whether it is being compiled, where a matrix product has less overhead."""

    def forward(self, values: Tensor) -> Tensor:
        if self.traced and values.numel() * math.prod(self.kernel.kernel_size) <= _MOST_COPIES:
            return self._as_product(values)
        count, values = values.shape[2], padded(values, self._margins, self._periodic)
        if len(values) > 1 or values.ndim == 3:
            return self.kernel.forward(values)
        # For a batch of one, torch's CPU kernels are ten times slower. So cut it in two.
        length = values.shape[2] - count // 2
        halves = self.kernel(torch.cat([values[:, :, :length], values[:, :, -length:]]))
        return torch.cat([halves[:1], halves[1:, :, count % 2 :]], 2)

    def _as_product(self, values: Tensor) -> Tensor:
        """Each cell's window of inputs as a row, with the channels last."""
        kernel, cells = self.kernel, values.shape[2:]
        values = padded(values.movedim(1, -1)[:, None], self._margins, self._periodic)[:, 0]
        reaches = [range(0, 2 * m + 1, step) for m, step in zip(self._margins, kernel.dilation)]
        windows = [
            values[(slice(None), *(slice(start, start + n) for start, n in zip(starts, cells)))]
            for starts in itertools.product(*reaches)
        ]
        assert kernel.bias is not None
        weight = kernel.weight.movedim(1, -1).flatten(1)
        products = torch.cat(windows, -1).flatten(0, -2) @ weight.T + kernel.bias
        return products.view(len(values), *cells, -1).movedim(-1, 1)


class Gate(nn.Module):
    """Half the channels times a smooth ramp of the others: PDEs are made of such products."""

    def forward(self, values: Tensor) -> Tensor:
        linear, gate = values.chunk(2, 1)
        return linear * silu(gate)


def gated(inputs: int, outputs: int, periodic: Sequence[bool], dilation: int = 1) -> nn.Module:
    return nn.Sequential(Convolution(inputs, 2 * outputs, periodic, dilation=dilation), Gate())


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
