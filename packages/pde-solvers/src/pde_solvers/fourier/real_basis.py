"""The same modes as products of sines and cosines, with matrices for transforms.

Up to a few hundred points a matrix product beats an FFT: it skips the padding, and it is real,
so that a compiler can fuse everything around it.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from pde_solvers.compilation.adjoint import linear
from pde_solvers.fourier.modes import Modes

_FUSED_ROWS = 2
"""Up to this many rows, a product is written as a sum: calling BLAS would cost more."""
_CHANNELS = -3


class RealBasis:
    """Coefficients are `(2, k₁, …, 2, kₙ₋₁, batch, channels, 2, kₙ)`. Each 2 is (cosine, sine).

    With the batch and the channels there, every transform is one wide matrix product.
    """

    def __init__(self, modes: Modes, points: Sequence[int], like: Tensor) -> None:
        self._modes, self._like = modes, like
        self._sizes = [top + 1 for top in modes.highest]
        # Zeros fill the last axis up to whole vectors.
        self._spare = -self._sizes[-1] % (8 if len(points) == 1 else 4)
        self._sizes[-1] += self._spare
        self._padded, self._plain = self._waves(points), self._waves(modes.grid.cells)

    def analyse(self, values: Tensor, padded: bool = True) -> Tensor:
        """The coefficients of `values` `(n₁, …, nₙ₋₁, batch, channels, nₙ)`."""
        *leading, last = self._padded if padded else self._plain
        values = linear(last.gather, last.spread, values)
        for axis, waves in reversed(list(enumerate(leading))):
            values = _along(waves.analysis, values, axis)
        values = values * last.weights
        sizes = [count for size in self._sizes[:-1] for count in (2, size)]
        return values.view(*sizes, *values.shape[-3:-1], 2, -1)

    def synthesise(self, values: Tensor, padded: bool = True) -> Tensor:
        *leading, last = self._padded if padded else self._plain
        values = values.reshape(*(2 * size for size in self._sizes[:-1]), *values.shape[-4:-2], -1)
        for axis, waves in enumerate(leading):
            values = _along(waves.synthesis, values, axis)
        return linear(last.spread, last.gather, values)

    def parts(self, matrix: Tensor) -> dict[tuple[int, ...], Tensor]:
        """A complex `(*modes.shape, rows, columns)` as real weights `(rows, columns, …)`.

        Each multiplies the coefficients with cosines and sines swapped along the dims in its key.
        """
        parts, count = {}, len(self._sizes)
        shape = [*(n for size in self._sizes[:-1] for n in (1, size)), 1, 1, 1, -1]
        for odd in itertools.product((False, True), repeat=count):
            weight, sign = matrix.movedim((-2, -1), (0, 1)), torch.ones([1] * len(shape))
            for axis, size in enumerate(self._sizes[:-1]):
                indices = (torch.arange(size), -torch.arange(size) % (2 * size - 1))
                up, down = (weight.index_select(2 + axis, index) for index in indices)
                weight = (up - down) / 2j if odd[axis] else (up + down) / 2
            dims = tuple(itertools.compress([*range(0, 2 * count - 2, 2), -2], odd))
            for dim in dims:
                sign = torch.cat([sign, -sign], dim)
            real = pad(weight.imag if odd[-1] else weight.real, (0, self._spare))
            real[real.abs().flatten(2).amax(2) <= 1e-14 * matrix.abs().flatten(0, -3).amax(0)] = 0
            parts[dims] = real.reshape(*real.shape[:2], *shape) * sign
        return parts

    def _waves(self, points: Sequence[int]) -> list["_Waves"]:
        axes = zip(points, self._sizes, self._modes.highest, strict=True)
        return [_Waves(count, size, top, self._like) for count, size, top in axes]


class _Waves:
    """The cosines and sines of `size` wavenumbers at `count` points. Those above `top` are zero."""

    def __init__(self, count: int, size: int, top: int, like: Tensor) -> None:
        numbers = torch.arange(size).double()
        angles = 2 * math.pi / count * torch.arange(count)[:, None].double() * numbers
        waves = torch.cat([angles.cos(), angles.sin()], 1) * (numbers <= top).repeat(2)
        self.weights = ((numbers.clamp(max=1) + 1).repeat(2) / count).to(like)
        self.synthesis, self._transposed = waves.to(like), waves.T.contiguous().to(like)
        self.analysis = self._transposed * self.weights[:, None]
        # Half a period on, even waves repeat and odd ones change sign: half the table is enough.
        self._folds, self._signs = count % 8 == 0, like.new_tensor([[1], [-1]])
        folded = self.synthesis[: count // 2].unflatten(1, (-1, 2))
        self._by_wave, self._by_point = (
            folded.permute(2, *o).contiguous() for o in ((1, 0), (0, 1))
        )

    def spread(self, values: Tensor) -> Tensor:
        if not (self._folds and values[..., 0].numel() <= _FUSED_ROWS):
            return values @ self._transposed
        even, odd = _summed(values.unflatten(-1, (-1, 2)).mT, self._by_wave).chunk(2, -2)
        return (even + self._signs * odd).flatten(-2)

    def gather(self, values: Tensor) -> Tensor:
        """The transpose of `spread`."""
        if not (self._folds and values[..., 0].numel() <= _FUSED_ROWS):
            return values @ self.synthesis
        near, far = values.unflatten(-1, (2, -1)).chunk(2, -2)
        return _summed(near + self._signs * far, self._by_point).mT.flatten(-2)


def _summed(values: Tensor, matrices: Tensor) -> Tensor:
    """`(..., 2, n)` times `(2, n, m)`, in four parts that need not wait for one another."""
    terms = map(torch.mul, values[..., None].chunk(4, -2), matrices.chunk(4, -2))
    return functools.reduce(torch.add, terms).sum(-2)


def _along(matrix: Tensor, values: Tensor, dim: int) -> Tensor:
    flat = values.reshape(-1, values.shape[dim], math.prod(values.shape[dim + 1 :]))
    product = torch.bmm(matrix.expand(len(flat), -1, -1), flat)
    return product.view(*values.shape[:dim], -1, *values.shape[dim + 1 :])


class RealMatrix:
    """A matrix for each mode, in the real basis and the dtype of `like`."""

    def __init__(self, matrix: Tensor, basis: RealBasis, like: Tensor) -> None:
        self._rows: list[list[tuple[Tensor, slice, tuple[int, ...]]]] = []
        rows, columns = matrix.shape[-2:]
        parts = basis.parts(matrix)
        layout: list[dict[tuple[int | None, tuple[int, ...]], Tensor]]
        if rows == columns and torch.equal(matrix, matrix.diagonal(0, -2, -1).diag_embed()):
            every = range(rows)
            whole = {
                dims: torch.cat([part[n, n] for n in every], _CHANNELS)
                for dims, part in parts.items()
            }
            layout = [{(None, dims): weight for dims, weight in whole.items()}]
        else:
            layout = [
                {(c, dims): part[row, c] for dims, part in parts.items() for c in range(columns)}
                for row in range(rows)
            ]
        for terms in layout:
            used = [key for key, weight in terms.items() if weight.any()] or [next(iter(terms))]
            self._rows.append(
                [
                    (terms[c, dims].to(like), slice(c, None if c is None else c + 1), dims)
                    for c, dims in used
                ]
            )

    def __call__(self, values: Tensor, plus: Tensor | None = None) -> Tensor:
        rows = [
            functools.reduce(
                torch.add, [weight * values[..., c, :, :].flip(dims) for weight, c, dims in row]
            )
            for row in self._rows
        ]
        product = torch.cat(rows, _CHANNELS) if len(rows) > 1 else rows[0]
        return product if plus is None else product + plus
