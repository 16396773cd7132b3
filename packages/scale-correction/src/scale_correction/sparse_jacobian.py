"""Least squares for weights that come in blocks, when each row touches one block or two.

A row a + b that links two blocks costs (a + b)² = min over λ of 2 (a − λ)² + 2 (b + λ)². With λ
as further unknowns each block is eliminated alone, and nested dissection factorises what is left.
Conjugate gradients then win back the soft modes that the normal equations round away.
"""

import functools
import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged
from scale_correction.dissection import Front, LinkFactors, cost, dissect

_ROUND_OFF = 1e-15
_DAMPING = 1e-22
"""Of each weight, over its column's square: for those on which no row has a hold."""

_SHIFTS = (1, 1e2, 1e4, 1e7)
"""Factors on both, in turn, until the factorisation succeeds."""

_SWEEPS, _SETTLED = 25, 1e-6
"""Conjugate gradients stop when a sweep removes less than this share of what is left."""


@attrs.frozen(eq=False)
class Rows:
    """Groups of rows that each touch one of `blocks` `(g,)`, with `slopes` `(g, rows, m)`."""

    blocks: Tensor
    slopes: Tensor


@attrs.frozen(eq=False, slots=False)
class SparseJacobian:
    """A residual is one vector: the groups of each of `rows` in turn, and then those of `links`.

    So is a step: m weights for each block, and then one for each of `columns`.

    >>> one = torch.ones(1, 1, 1, dtype=torch.float64)
    >>> first, second = torch.tensor([0]), torch.tensor([1])
    >>> places, link = torch.tensor([[0.0], [1.0]]), (Rows(first, one), Rows(second, -2 * one))
    >>> jacobian = SparseJacobian(places, [Rows(first, one)], link)
    >>> jacobian.solve(torch.tensor([-4.0, 0.0]).double())[0].round(decimals=9).tolist()
    [4.0, 2.0]
    """

    positions: Tensor
    """`(blocks, d)`. Blocks that are linked should lie near each other."""
    rows: Sequence[Rows]
    links: tuple[Rows, Rows]
    """The two parts of each group of rows that touches two blocks."""
    columns: Sequence[Tensor] = ()
    """The slopes of the whole residual by each of a few weights that belong to no block."""
    solves: list[int] = attrs.field(factory=list, init=False)
    """The sweeps that each solve took, for those who count work."""

    def solve(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The step that minimises ‖residual + J step‖, and that sum. It may raise `Diverged`."""
        step, left = self._within_blocks(residual)
        if not self.columns:
            return step.flatten(), left
        responses, remainders = self.sensitivities
        sizes = torch.stack(list(self.columns)).norm(dim=1).clamp(min=1e-300)
        shared = -torch.linalg.pinv(remainders.T / sizes, atol=1e-12) @ left / sizes
        return torch.cat([step.flatten() + shared @ responses, shared]), left + shared @ remainders

    @functools.cached_property
    def sensitivities(self) -> tuple[Tensor, Tensor]:
        """By column: how the blocks follow a unit change in it, and the residual that remains."""
        responses, remainders = zip(*map(self._within_blocks, self.columns), strict=True)
        return torch.stack(responses).flatten(1), torch.stack(remainders)

    @functools.cached_property
    def fronts(self) -> list[Front]:
        positions = self.positions.cpu().numpy()
        return dissect(self._pairs.cpu().numpy(), positions, self.links[0].slopes.shape[1])

    @functools.cached_property
    def cost(self) -> tuple[float, float]:
        """The operations that a factorisation takes, and the most numbers held at once."""
        _, width, size = self.links[0].slopes.shape
        entries = sum(part.slopes.numel() for part in (*self.rows, *self.links))
        operations, held = cost(self.fronts, width)
        return operations + size**2 * (6 * entries / size + 5 * len(self.positions)), held + 3 * entries

    def image(self, step: Tensor) -> Tensor:
        """J step, for the weights `(blocks, m)` alone."""
        *own, first, second = (
            (step[part.blocks, None] @ part.slopes.mT).flatten()
            for part in (*self.rows, *self.links)
        )
        return torch.cat([*own, first + second])

    def _gradient(self, residual: Tensor) -> Tensor:
        pieces = residual.split([p.slopes.shape[:2].numel() for p in (*self.rows, self.links[0])])
        total = residual.new_zeros(len(self.positions), self.links[0].slopes.shape[2])
        for part, piece in zip((*self.rows, *self.links), (*pieces, pieces[-1]), strict=True):
            groups, count, _ = part.slopes.shape
            total.index_add_(0, part.blocks, (piece.view(groups, 1, count) @ part.slopes)[:, 0])
        return total

    def _within_blocks(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        gradient, floor = self._gradient(residual), _ROUND_OFF**2 * float(residual @ residual)
        total, search, energy = torch.zeros_like(gradient), torch.zeros_like(gradient), 1.0
        self.solves.append(0)
        for _ in range(_SWEEPS):
            self.solves[-1] += 1
            descent = -self.inverse(gradient)
            earlier, energy = energy, -float((gradient * descent).sum())
            if not energy > floor:
                break
            search = descent + energy / earlier * search
            image = self.image(search)
            length = -float(image @ residual / (image @ image))
            total, residual = total + length * search, residual + length * image
            if length * energy < _SETTLED * float(residual @ residual):
                break
            gradient = self._gradient(residual)
        return total, residual

    def inverse(self, gradient: Tensor) -> Tensor:
        """(JᵀJ)⁻¹ gradient, but for round-off and damping."""
        whitening, ends, factors = self._factors
        blocks, white = self._pairs.flatten(), gradient[:, None] @ whitening
        pulls = (white[blocks] @ ends.mT).view(-1, 2, ends.shape[1]).sum(1)
        shared = factors.solve(pulls).repeat_interleave(2, 0)
        solution: Tensor = white.index_add(0, blocks, shared[:, None] @ ends) @ whitening.mT
        return solution[:, 0]

    @functools.cached_property
    def _pairs(self) -> Tensor:
        return torch.stack([part.blocks for part in self.links], 1)

    @functools.cached_property
    def _factors(self) -> tuple[Tensor, Tensor, LinkFactors]:
        for shift in _SHIFTS:
            try:
                whitening, ends = self._whitened(shift)
                pairs = self._pairs.cpu().numpy()
                return whitening, ends, LinkFactors(self.fronts, pairs, ends, shift * _ROUND_OFF)
            except torch.linalg.LinAlgError:
                continue
        raise Diverged("The linearised equations are not finite.")

    def _whitened(self, shift: float) -> tuple[Tensor, Tensor]:
        """A basis for each block in which its columns are orthonormal, and the links' ends in it.

        Cholesky's method is applied twice, which is as accurate as a QR factorisation.
        """
        first, second = (part.slopes for part in self.links)
        ends = math.sqrt(2) * torch.stack([first, -second], 1).flatten(0, 1)
        parts = [*self.rows, Rows(self._pairs.flatten(), ends)]
        size = ends.shape[2]
        gram = ends.new_zeros(len(self.positions), size, size)
        for part in parts:
            _accumulate(gram, part, None)
        diagonal = gram.diagonal(dim1=1, dim2=2)
        squares = torch.where(diagonal > 0, diagonal, 1.0)
        diagonal += shift * size * _ROUND_OFF * squares
        rough = _inverse_root(gram)
        gram = rough.mT @ (shift * _DAMPING * squares[..., None] * rough)
        parts[-1] = Rows(parts[-1].blocks, _times(parts[-1], rough))
        for part in parts:
            _accumulate(gram, part, None if part is parts[-1] else rough)
        fine = _inverse_root(gram)
        return rough @ fine, _times(parts[-1], fine)


_CHUNK = 1 << 18
"""Products are taken on about this many numbers at a time, which stay in the cache."""


def _chunks(part: Rows) -> list[tuple[Tensor, Tensor]]:
    _, count, size = part.slopes.shape
    groups = 1 + _CHUNK // (size * max(count, size))
    return list(zip(part.blocks.split(groups), part.slopes.split(groups), strict=True))


def _times(part: Rows, basis: Tensor) -> Tensor:
    return torch.cat([slopes @ basis[blocks] for blocks, slopes in _chunks(part)])


def _accumulate(gram: Tensor, part: Rows, basis: Tensor | None) -> None:
    for blocks, slopes in _chunks(part):
        turned = slopes if basis is None else slopes @ basis[blocks]
        gram.index_add_(0, blocks, turned.mT @ turned)


def _inverse_root(gram: Tensor) -> Tensor:
    """T with Tᵀ gram T = I."""
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    root: Tensor = torch.linalg.solve_triangular(
        torch.linalg.cholesky(gram).mT, identity, upper=True
    )
    return root
