"""Least squares for weights that come in blocks, when each row touches one block or two.

A row a + b that links two blocks costs (a + b)² = 2a² + 2b² − (a − b)². In a basis for each block
that makes its own part the identity, the normal matrix is therefore I − GᵀG, where G holds a − b.
Nested dissection factorises that, or I − G Gᵀ if the links are the narrower. Conjugate gradients
then win back the soft modes that the normal equations round away.
"""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.errors import Diverged
from scale_correction.dissection import Dissection, Factors

_ROUND_OFF = 1e-15
_DAMPING = 1e-22
"""Of each weight, over its column's square: for those on which no row has a hold."""

_POOR = 1e-4
"""A block is whitened a second time if round-off may have moved some mode by this share."""

_SHIFTS = (1, 1e2, 1e4, 1e7)
"""Factors on both, in turn, until the factorisation succeeds."""

_TRAFFIC = 100
"""The operations that take as long as moving a number through a front."""

_SWEEPS, _SETTLED = 100, 1e-6
"""Conjugate gradients stop when a sweep removes less than this share of what is left."""

_SIDES = 4
"""So many further right-hand sides take about as long as the first."""


@attrs.frozen(eq=False)
class Rows:
    """Groups of rows that each touch one of `blocks` `(g,)`, with `slopes` `(g, rows, m)`."""

    blocks: Tensor
    slopes: Tensor


@attrs.frozen(eq=False, slots=False)
class SparseJacobian:
    """A residual is one vector: the groups of each of `rows` in turn, and then those of `links`.

    A step is `(blocks, m)`. Both may have a leading dimension, for many right-hand sides at once.

    >>> one = torch.ones(1, 1, 1, dtype=torch.float64)
    >>> first, second = torch.tensor([0]), torch.tensor([1])
    >>> places, link = torch.tensor([[0.0], [1.0]]), (Rows(first, one), Rows(second, -2 * one))
    >>> jacobian = SparseJacobian(places, [Rows(first, one)], link)
    >>> jacobian.solve(torch.tensor([-4.0, 0.0]).double())[0].round(decimals=9).tolist()
    [[4.0], [2.0]]
    """

    positions: Tensor
    """`(blocks, d)`. Blocks that are linked should lie near each other."""
    rows: Sequence[Rows]
    links: tuple[Rows, Rows]
    """The two parts of each group of rows that touches two blocks."""
    solves: list[int] = attrs.field(factory=list, init=False)
    """The sweeps that each solve took, for those who count work."""

    @functools.cached_property
    def plan(self) -> Dissection:
        """Over the blocks or over the links, whichever takes less work."""
        blocks, positions = self._pairs.flatten().cpu().numpy(), self.positions.cpu().numpy()
        count, width, size = self.links[0].slopes.shape
        links = np.arange(count).repeat(2)
        plans = [Dissection(links, blocks, positions, width)]
        if count * width > len(positions) * size:
            plans.append(Dissection(blocks, links, positions[blocks[::2]], size))
        return min(plans, key=lambda plan: plan.operations + _TRAFFIC * plan.traffic)

    @property
    def entries(self) -> int:
        return sum(part.slopes.numel() for part in (*self.rows, *self.links))

    @property
    def held(self) -> float:
        """About the most numbers that are in memory at once."""
        ends, size = 2 * self.links[0].slopes.numel(), self.links[0].slopes.shape[2]
        bases = len(self.positions) * size**2
        # The Gram matrices of the whitening are gone before the fronts are made.
        return self.entries + ends + bases + max(self.plan.kept + 3 * self.plan.largest, 4 * bases)

    def image(self, step: Tensor) -> Tensor:
        """J step."""
        sides = _by_block(step)
        *own, first, second = (
            (sides[part.blocks] @ part.slopes.mT).transpose(0, 1).flatten(1)
            for part in (*self.rows, *self.links)
        )
        return torch.cat([*own, first + second], 1).view(*step.shape[:-2], -1)

    def gradient(self, residual: Tensor) -> Tensor:
        """Jᵀ residual."""
        sides = residual.reshape(-1, residual.shape[-1])
        pieces = sides.split([p.slopes.shape[:2].numel() for p in (*self.rows, self.links[0])], 1)
        total = sides.new_zeros(len(self.positions), len(sides), self.links[0].slopes.shape[2])
        for part, piece in zip((*self.rows, *self.links), (*pieces, pieces[-1]), strict=True):
            grouped = piece.unflatten(1, part.slopes.shape[:2]).transpose(0, 1)
            total.index_add_(0, part.blocks, grouped @ part.slopes)
        return _by_side(total, residual.shape[:-1])

    def solve(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The step that minimises ‖residual + J step‖, and that sum. It may raise `Diverged`."""
        gradient, floor = self.gradient(residual), _ROUND_OFF**2 * residual.square().sum(-1)
        total, search = torch.zeros_like(gradient), torch.zeros_like(gradient)
        energy, going = torch.ones_like(floor), torch.ones_like(floor, dtype=torch.bool)
        self.solves.append(0)
        for _ in range(_SWEEPS):
            self.solves[-1] += 1 + floor.numel() // _SIDES
            descent = -self.inverse(gradient)
            earlier, energy = energy, -(gradient * descent).sum((-2, -1))
            if not (going := going & (energy > floor)).any():
                break
            search = descent + (energy / earlier).where(going, 0.0)[..., None, None] * search
            image = self.image(search)
            length = (-(image * residual).sum(-1) / image.square().sum(-1)).where(going, 0.0)
            total = total + length[..., None, None] * search
            residual = residual + length[..., None] * image
            if not (going := length * energy >= _SETTLED * residual.square().sum(-1)).any():
                break
            gradient = self.gradient(residual)
        return total, residual

    def inverse(self, gradient: Tensor) -> Tensor:
        """(JᵀJ)⁻¹ gradient, but for round-off and damping."""
        whitening, ends, factors = self._factors
        blocks, white = self._pairs.flatten(), _by_block(gradient) @ whitening
        if self._over_links:  # (I − GᵀG)⁻¹ = I + Gᵀ (I − G Gᵀ)⁻¹ G
            pulls = (white[blocks] @ ends.mT).unflatten(0, (-1, 2)).sum(1)
            shared = factors.solve(pulls.mT).mT.repeat_interleave(2, 0)
            white = white.index_add(0, blocks, shared @ ends)
        else:
            white = factors.solve(white.mT).mT
        return _by_side(white @ whitening.mT, gradient.shape[:-2])

    @functools.cached_property
    def _over_links(self) -> bool:
        return np.array_equal(self.plan.nodes[::2], self.plan.nodes[1::2])

    @functools.cached_property
    def _pairs(self) -> Tensor:
        return torch.stack([part.blocks for part in self.links], 1)

    @functools.cached_property
    def _factors(self) -> tuple[Tensor, Tensor, Factors]:
        for shift in _SHIFTS:
            try:
                whitening, ends = self._whitened(shift)
                blocks = ends if self._over_links else ends.mT
                return whitening, ends, Factors(self.plan, blocks, shift * _ROUND_OFF)
            except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
                continue
        raise Diverged("The linearised equations are not finite.")

    def _whitened(self, shift: float) -> tuple[Tensor, Tensor]:
        """For each block a basis in which its columns are orthonormal, and G in those bases.

        A second Cholesky factorisation makes that of a poor block as accurate as one by QR.
        """
        first, second = (part.slopes for part in self.links)
        ends = Rows(self._pairs.flatten(), torch.stack([first, second], 1).flatten(0, 1))
        ends.slopes[1::2].neg_()
        gram = first.new_zeros(len(self.positions), first.shape[2], first.shape[2])
        for part in (*self.rows, ends):
            for blocks, slopes in _chunks(part):
                gram.index_add_(0, blocks, slopes.mT @ slopes, alpha=2 if part is ends else 1)
        diagonal = gram.diagonal(dim1=1, dim2=2)
        squares = torch.where(diagonal > 0, diagonal, 1.0)
        diagonal += 10 * shift * _ROUND_OFF * squares
        basis = _inverse_root(gram)
        for blocks, slopes in _chunks(ends):
            slopes.copy_(slopes @ basis[blocks])
        poor = (basis.square().sum(2) * squares).amax(1) * 10 * shift * _ROUND_OFF > _POOR
        if poor.any():
            rough, numbers = basis[poor], poor.cumsum(0) - 1
            gram = rough.mT @ (shift * _DAMPING * squares[poor, :, None] * rough)
            for part in (*self.rows, ends):
                for blocks, slopes in _chunks(part):
                    own, chosen = numbers[blocks[poor[blocks]]], slopes[poor[blocks]]
                    chosen = chosen if part is ends else chosen @ rough[own]
                    gram.index_add_(0, own, chosen.mT @ chosen, alpha=2 if part is ends else 1)
            fine = _inverse_root(gram)
            for blocks, slopes in _chunks(ends):
                slopes[poor[blocks]] = slopes[poor[blocks]] @ fine[numbers[blocks[poor[blocks]]]]
            basis[poor] = rough @ fine
        return basis, ends.slopes


def _by_block(steps: Tensor) -> Tensor:
    """`(blocks, sides, m)`."""
    return steps.reshape(-1, *steps.shape[-2:]).transpose(0, 1)


def _by_side(steps: Tensor, sides: torch.Size) -> Tensor:
    return steps.transpose(0, 1).reshape(*sides, len(steps), -1).contiguous()


_CHUNK = 1 << 18
"""Products are taken on about this many numbers at a time, which stay in the cache."""


def _chunks(part: Rows) -> list[tuple[Tensor, Tensor]]:
    _, count, size = part.slopes.shape
    groups = 1 + _CHUNK // (size * max(count, size))
    return list(zip(part.blocks.split(groups), part.slopes.split(groups), strict=True))


def _inverse_root(gram: Tensor) -> Tensor:
    """T with Tᵀ gram T = I."""
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    root: Tensor = torch.linalg.solve_triangular(
        torch.linalg.cholesky(gram).mT, identity, upper=True
    )
    return root
