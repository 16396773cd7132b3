"""Global networks: a Fourier neural operator and a DeepONet."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from inc_hybrid.networks.layers import Convolution, Gate, Shape, padded, zeroed


class _Spectral(nn.Module):
    """A matrix for each of the lowest modes, beside one for each cell."""

    def __init__(self, inputs: int, outputs: int, cells: tuple[int, ...]) -> None:
        super().__init__()
        most = (32, 6, 3)[len(cells) - 1]
        numbers = [torch.fft.fftfreq(n, 1 / n) for n in cells[:-1]]
        numbers.append(torch.arange(cells[-1] // 2 + 1).float())
        highest = torch.stack(torch.meshgrid(*numbers, indexing="ij")).abs().amax(0)
        self.kept: Tensor
        self.register_buffer("kept", (highest < most + 0.5).flatten().nonzero()[:, 0], False)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, len(self.kept), 2) / (2 * inputs))
        self.local = Convolution(inputs, outputs, [True] * len(cells), size=1)

    def forward(self, values: Tensor) -> Tensor:
        full = torch.fft.rfftn(values, dim=tuple(range(2, values.ndim)))
        weight = torch.view_as_complex(self.weight)
        mixed = torch.einsum("bik,oik->bok", full.flatten(2)[..., self.kept], weight)
        spectrum = mixed.new_zeros(*mixed.shape[:2], full[0, 0].numel()).index_copy(
            2, self.kept, mixed
        )
        waves: Tensor = torch.fft.irfftn(spectrum.unflatten(2, full.shape[2:]), values.shape[2:])
        return waves + self.local.forward(values)


class FNO(nn.Module):
    """Along an axis with walls the grid is extended, so that the two ends do not meet."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape, width = shape, shape.width
        self._margins = [0 if wraps else n // 4 for n, wraps in zip(shape.cells, shape.periodic)]
        cells = tuple(n + 2 * margin for n, margin in zip(shape.cells, self._margins))
        self.first = _Spectral(shape.inputs, width, cells)
        self.blocks = nn.ModuleList(
            nn.Sequential(_Spectral(width, 2 * width, cells), Gate()) for _ in range(shape.depth)
        )
        self.last = zeroed(_Spectral(width, shape.outputs, cells))

    def forward(self, values: Tensor) -> Tensor:
        values = self.first(padded(values, self._margins, self._shape.periodic))
        for block in self.blocks:
            values = values + block(values)
        inner = [slice(m, m + n) for m, n in zip(self._margins, self._shape.cells, strict=True)]
        result: Tensor = self.last(values)[(..., *inner)]
        return result


class DeepONet(nn.Module):
    """A branch reads the whole state, and weights the functions of position that a trunk gives."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape, width = shape, 4 * shape.width
        self._sensors = [min(n, (256, 24, 8)[len(shape.cells) - 1]) for n in shape.cells]
        shares = torch.meshgrid(*((torch.arange(n) + 0.5) / n for n in shape.cells), indexing="ij")
        angles = torch.cat(
            [
                share.reshape(-1, 1) * math.pi * (1 + wraps) * torch.arange(1, min(n // 2, 32) + 1)
                for share, wraps, n in zip(shares, shape.periodic, shape.cells, strict=True)
            ],
            1,
        )
        self.places: Tensor
        self.register_buffer("places", torch.cat([angles.cos(), angles.sin()], 1), False)
        self.trunk = _dense(self.places.shape[1], width, 1)
        self.branch = _dense(shape.inputs * math.prod(self._sensors), width, shape.depth)
        self.last = zeroed(nn.Linear(width, shape.outputs * width))

    def forward(self, values: Tensor) -> Tensor:
        sensed = interpolate(values, self._sensors, mode="area").flatten(1)
        weights = self.last(self.branch(sensed)).unflatten(1, (self._shape.outputs, -1))
        result: Tensor = (weights @ self.trunk(self.places).T).unflatten(2, self._shape.cells)
        return result


def _dense(inputs: int, width: int, depth: int) -> nn.Module:
    counts = [inputs, *[width] * (depth - 1)]
    return nn.Sequential(*(nn.Sequential(nn.Linear(n, 2 * width), Gate()) for n in counts))
