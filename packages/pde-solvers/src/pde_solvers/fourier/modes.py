"""The Fourier modes that a periodic grid holds, and transforms to and from grids of any size."""

import functools
import math
from collections.abc import Sequence

import scipy  # it loads `fft` at the first use, which a run on walls then never waits for
import torch
from torch import Tensor

from pde_solvers.compilation.adjoint import linear
from pde_solvers.grids.grid import Grid

_LONG = 4096
"""torch plans each transform afresh, which from this length takes longer than SciPy's whole."""


class Modes:
    """A spectrum is complex `(..., *shape)`, in the order of a real FFT, with the mean first.

    The Nyquist mode of an even grid has no sine, and so no derivative: it is left out.

    Gradients with respect to spectra use Parseval's inner product, in which a mode also stands for
    its conjugate. They are right for whatever acts mode by mode and then returns to a grid.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.highest = tuple((cells - 1) // 2 for cells in grid.cells)
        self.shape = (*(2 * top + 1 for top in self.highest[:-1]), self.highest[-1] + 1)
        self.wavenumbers: dict[str, Tensor] = {}
        for index, (axis, top) in enumerate(zip(grid.axes, self.highest, strict=True)):
            numbers = torch.arange(-top, top + 1, dtype=torch.float64).roll(-top)
            numbers = numbers[: self.shape[index]] * (2 * math.pi / axis.length)
            self.wavenumbers[axis.name] = grid.along(index, numbers)

    def derivative(self, axes: str) -> Tensor:
        """The multiplier `(*shape)` of a derivative with one letter for each differentiation."""
        multiplier = torch.ones(self.shape, dtype=torch.complex128)
        for axis in axes:
            multiplier = multiplier * 1j * self.wavenumbers[axis]
        return multiplier

    def padded(self, degree: int) -> tuple[int, ...]:
        """The smallest quick grid on which a product of `degree` fields aliases onto no mode."""
        return tuple(
            scipy.fft.next_fast_len(max((degree + 1) * top + 1, 2 * top + 1), real=True)
            for top in self.highest
        )

    def positions(self, points: Sequence[int]) -> list[Tensor]:
        """Where `synthesise` puts `points` values along each axis: from the first cell's centre."""
        return [
            axis.faces[0]
            + axis.length * ((0.5 / axis.cells + torch.arange(count).double() / count) % 1)
            for axis, count in zip(self.grid.axes, points, strict=True)
        ]

    def analyse(self, values: Tensor) -> Tensor:
        """The spectrum of `values` `(..., *points)`, on a grid at least as fine as this one."""
        points = values.shape[-len(self.shape) :]
        return linear(
            self._analyse, lambda back: self._synthesise(back, points, "backward"), values
        )

    def synthesise(self, spectrum: Tensor, points: Sequence[int]) -> Tensor:
        """The values `(..., *points)` of a spectrum."""
        forward = functools.partial(self._synthesise, points=points)
        return linear(forward, functools.partial(self._analyse, norm="backward"), spectrum)

    def _analyse(self, values: Tensor, norm: str = "forward") -> Tensor:
        if _is_long(values, values.shape[-1]):
            spectrum = torch.from_numpy(scipy.fft.rfft(values.numpy(), norm=norm))
        else:
            spectrum = torch.fft.rfft(values, norm=norm)
        spectrum = spectrum.narrow(-1, 0, self.shape[-1])
        # One axis at a time, so that none transforms what the next would throw away.
        for dim, top in zip(range(-2, -4, -1), reversed(self.highest[:-1])):
            full = torch.fft.fft(spectrum, dim=dim, norm=norm)
            spectrum = torch.cat([full.narrow(dim, 0, top + 1), full.narrow(dim, -top, top)], dim)
        return spectrum

    def _synthesise(self, spectrum: Tensor, points: Sequence[int], norm: str = "forward") -> Tensor:
        for dim in range(-len(points), -1):
            top, shape = self.highest[dim], list(spectrum.shape)
            shape[dim] = points[dim] - shape[dim]
            positive, negative = spectrum.split([top + 1, top], dim)
            full = torch.cat([positive, spectrum.new_zeros(shape), negative], dim)
            spectrum = torch.fft.ifft(full, dim=dim, norm=norm)
        if _is_long(spectrum, points[-1]):
            return torch.from_numpy(scipy.fft.irfft(spectrum.numpy(), points[-1], norm=norm))
        values: Tensor = torch.fft.irfft(spectrum, points[-1], norm=norm)
        return values

    def project(self, values: Tensor) -> Tensor:
        """The spectrum of `values` `(..., *cells)` at the cell centres of a finer grid."""
        phase = sum(
            self.wavenumbers[axis.name] * axis.length * (1 / axis.cells - 1 / finer) / 2
            for axis, finer in zip(self.grid.axes, values.shape[-len(self.shape) :], strict=True)
        )
        spectrum = self.analyse(values)
        return spectrum * torch.exp(1j * torch.as_tensor(phase)).to(spectrum)


def _is_long(tensor: Tensor, points: int) -> bool:
    return points >= _LONG and tensor.is_cpu
