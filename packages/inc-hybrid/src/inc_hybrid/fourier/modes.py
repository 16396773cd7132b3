"""The Fourier modes that a periodic grid holds, and transforms to and from grids of any size."""

import itertools
import math
from collections.abc import Sequence

import scipy.fft
import torch
from torch import Tensor

from inc_hybrid.grid import Grid


class Modes:
    """A spectrum is complex `(..., *shape)`, in the order of a real FFT, with the mean first.

    The Nyquist mode of an even grid has no sine, and so no derivative: it is left out.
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
        halves = [
            [slice(top + 1), slice(-top, None)] if top else [slice(1)] for top in self.highest
        ]
        self._blocks = [(..., *block) for block in itertools.product(*halves[:-1], halves[-1][:1])]
        self._dimensions = tuple(range(-len(self.shape), 0))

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
        full: Tensor = torch.fft.rfftn(values, dim=self._dimensions, norm="forward")
        if len(self._blocks) == 1:
            return full[self._blocks[0]]
        spectrum = full.new_empty((*full.shape[: -len(self.shape)], *self.shape))
        for block in self._blocks:
            spectrum[block] = full[block]
        return spectrum

    def synthesise(self, spectrum: Tensor, points: Sequence[int]) -> Tensor:
        """The values `(..., *points)` of a spectrum."""
        full = spectrum
        if len(self.shape) > 1:
            leading = spectrum.shape[: -len(self.shape)]
            full = spectrum.new_zeros((*leading, *points[:-1], points[-1] // 2 + 1))
            for block in self._blocks:
                full[block] = spectrum[block]
        values: Tensor = torch.fft.irfftn(full, points, self._dimensions, norm="forward")
        return values

    def project(self, values: Tensor) -> Tensor:
        """The spectrum of `values` `(..., *cells)` at the cell centres of a finer grid."""
        phase = sum(
            self.wavenumbers[axis.name] * axis.length * (1 / axis.cells - 1 / finer) / 2
            for axis, finer in zip(self.grid.axes, values.shape[-len(self.shape) :], strict=True)
        )
        spectrum = self.analyse(values)
        return spectrum * torch.exp(1j * torch.as_tensor(phase)).to(spectrum)
