"""The split equations on one set of modes: one small complex matrix for each mode."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from pde_core import Partial
from pde_solvers.compilation.adjoint import linear
from pde_solvers.evolution import Evolution
from pde_solvers.fourier.modes import Modes
from pde_solvers.fourier.splitting import Entry, Splitting


class Operators:
    """Every matrix is complex128 `(*modes.shape, rows, columns)`.

    Slaved fields are eliminated. In a flow, `projection` takes the place of the pressure: it
    removes from a rate the gradient that would break continuity.
    """

    def __init__(self, evolution: Evolution, splitting: Splitting, modes: Modes) -> None:
        self.modes = modes
        self._columns = [*evolution.channels, *evolution.slaved]
        count, width = len(evolution.channels), len(self._columns)
        identity = torch.eye(count, dtype=torch.complex128).expand(*modes.shape, -1, -1)
        inertia = identity - self._matrix(splitting.inertia, count, count)
        self.mobility = 1 / inertia.diagonal(dim1=-2, dim2=-1)[..., None]
        """`(*shape, channels, 1)`: what divides every term of a rate."""
        terms = self.mobility * self._matrix(splitting.linear, count, width)
        self.constraints = self._matrix(splitting.constraints, width - count, width)
        self.outputs = self.mobility * self._matrix(
            splitting.outputs, count, len(splitting.products)
        )
        self.projection: Tensor | None = None
        if splitting.flow:
            gradient, divergence = terms[..., count:], self.constraints[..., :count]
            self.pressure = -_inverse(divergence @ gradient) @ divergence
            """From the rates without their pressure gradient, to the pressure."""
            self.projection = identity + gradient @ self.pressure
            slaving = torch.zeros_like(divergence)
        else:
            slaving = -_inverse(self.constraints[..., count:]) @ self.constraints[..., :count]
        self.fields = torch.cat([identity, slaving], -2)
        """From the channels, to the channels and slaved fields."""
        self.linear = terms @ self.fields if width > count else terms

    def inputs(self, symbols: Iterable[Partial]) -> Tensor:
        """From the channels, to these fields and derivatives."""
        rows = [
            self.modes.derivative(symbol.axes)[..., None]
            * self.fields[..., self._columns.index(symbol.field), :]
            for symbol in symbols
        ]
        return torch.stack(rows, -2) if rows else self.fields[..., :0, :]

    def projected(self, matrix: Tensor) -> Tensor:
        return matrix if self.projection is None else self.projection @ matrix

    def generator(self) -> Tensor:
        """L, as it acts on states that satisfy continuity. It stays diagonal where it can."""
        projected = self.projected(self.linear)
        if self.projection is None or torch.allclose(
            projected, self.linear @ self.projection, 0, 1e-13 * float(projected.abs().max())
        ):
            return self.linear
        return projected

    def _matrix(self, entries: Iterable[Entry], rows: int, columns: int) -> Tensor:
        matrix = torch.zeros((*self.modes.shape, rows, columns), dtype=torch.complex128)
        for entry in entries:
            matrix[..., entry.row, entry.column] += entry.factor * self.modes.derivative(entry.axes)
        return matrix


def _inverse(matrix: Tensor) -> Tensor:
    """Zero where there is none, which gives a field with no level a mean of zero."""
    if matrix.shape[-1] <= 1:
        return torch.where(matrix == 0, 0, 1 / matrix)
    inverse: Tensor = torch.linalg.pinv(matrix)
    return inverse


class ModeMatrix:
    """A matrix `(*shape, rows, columns)` made quick to apply to spectra `(batch, columns, *shape)`.

    The product is a sum over the columns, or a single pass where it is diagonal.
    """

    def __init__(self, matrix: Tensor, like: Tensor) -> None:
        self._matrix, self._like = matrix, like
        matrix = matrix.movedim((-2, -1), (0, 1))
        rows, columns = matrix.shape[:2]
        used = (matrix != 0).flatten(2).any(2)
        diagonal = rows == columns and not used[~torch.eye(rows, dtype=torch.bool)].any()
        weights = [matrix.sum(1)] if diagonal else matrix.unbind(1)
        self._weights = [weight.to(like).contiguous() for weight in weights]
        self.identity = diagonal and bool((weights[0] == 1).all())

    def __call__(self, spectrum: Tensor, plus: Tensor | None = None) -> Tensor:
        if self.identity and plus is None:
            return spectrum
        if not spectrum.requires_grad:
            return self._times(spectrum, plus)
        product = linear(self._times, self._adjoint._times, spectrum)
        return product if plus is None else product + plus

    @functools.cached_property
    def _adjoint(self) -> "ModeMatrix":
        return ModeMatrix(self._matrix.mH.resolve_conj(), self._like)

    def _times(self, spectrum: Tensor, plus: Tensor | None = None) -> Tensor:
        parts = spectrum.split(1, 1) if len(self._weights) > 1 else [spectrum]
        for part, weight in zip(parts, self._weights):
            plus = part * weight if plus is None else torch.addcmul(plus, part, weight)
        assert plus is not None
        return plus
