"""The modes of A φ + μ B φ = 0 on one patchwork, by block Arnoldi with shift and inverse.

With a shift σ, T = −(A + σ B)⁺ B has the same modes, with the values 1 / (μ − σ). A block of random
vectors finds a repeated value as often as it is repeated, which a single vector cannot.
"""

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pde_core.geometry.arrays import Floats
from pde_core.statement import Eigen
from pinn_solver.patchwork.eigen.powers import Values, remoteness
from pinn_solver.patchwork.rows.model import Model

SPARE = 4
"""The vectors of a block beyond the count. They speed it up, and hold a cluster that it cuts."""

_EXHAUSTED = 1e-11
"""A direction that is under this share of its block is round-off."""

_RIDGE = 1e-12
"""Keeps the norm definite on a box that holds only a sliver of the region."""


class ShiftedInverse:
    """T, on vectors `(k, n)` whose squares sum to the mean square of the fields in their units."""

    def __init__(self, model: Model, shift: float) -> None:
        self.model, self.shift = model, shift
        boxes, fields, width = model.shape
        gram = model.features.mixing.new_zeros(boxes, width, width)
        model.unknowns = [shift]
        self._jacobian = model.linearise(gram.new_zeros(boxes, fields * width))
        for each in model.inside:
            gram.index_add_(
                0, each.boxes, (each.weights[..., None] * each.features).mT @ each.features
            )
        gram /= gram[:, 0, 0].sum()
        gram.diagonal(dim1=1, dim2=2).add_(_RIDGE * gram[:, :1, 0])
        self._root, self._units = torch.linalg.cholesky(gram), model.units[:, None]
        self._inverse_root = self._root.inverse()

    def weights(self, vectors: Tensor) -> Tensor:
        """`(k, boxes, F, M)`."""
        return _by_box(vectors.view(-1, *self.model.shape), self._inverse_root) * self._units

    def __call__(self, vectors: Tensor) -> Tensor:
        model = self.model
        readers = (model.reader(each, lambda r: r.by_unknowns[0]) for each in self.weights(vectors))
        steps = self._jacobian.solve(torch.stack([*map(model.rows, readers)]))[0]
        return _by_box(steps.view(-1, *model.shape) / self._units, self._root).flatten(1)


def _by_box(weights: Tensor, matrices: Tensor) -> Tensor:
    return torch.einsum("kbfm,bmn->kbfn", weights, matrices).contiguous()


@attrs.frozen(eq=False)
class Spectrum:
    """Estimates of modes, with the nearest to `near` first."""

    operator: ShiftedInverse
    values: Values
    """`(k,)`: μ."""
    shapes: Tensor
    """`(k, n)`, each of size 1. A complex pair has the real and the imaginary part of its mode."""
    images: Tensor
    """T of each."""

    @property
    def modes(self) -> Tensor:
        """`(k, boxes, F, M)`: the weights, one application of T better than the shapes."""
        return self.operator.weights(self._improved)

    @property
    def misfits(self) -> Floats:
        """By how much each shape is no mode of T."""
        return np.asarray((self._improved - self.shapes).norm(dim=1).cpu())

    @property
    def _improved(self) -> Tensor:
        distances = self.images.new_tensor(self.values.real - self.operator.shift)
        return distances[:, None] * self.images

    def separated(self, repeats: NDArray[np.bool_]) -> "Spectrum":
        """With each shape orthogonal to the earlier ones whose value it `repeats` `(k, k)`."""
        shapes, images = self.shapes.clone(), self.images.clone()
        for own, earlier in enumerate(map(np.flatnonzero, np.tril(repeats, -1))):
            for other in earlier:
                share = shapes[other] @ shapes[own]
                shapes[own] -= share * shapes[other]
                images[own] -= share * images[other]
            images[own] /= shapes[own].norm()
            shapes[own] /= shapes[own].norm()
        return attrs.evolve(self, shapes=shapes, images=images)


def arnoldi(model: Model, eigen: Eigen, shift: float, accuracy: float, steps: int) -> Spectrum:
    """Until the wanted modes and the next have this `accuracy`, or for so many `steps`."""
    operator, width = ShiftedInverse(model, shift), eigen.count + SPARE
    noise = np.random.default_rng(0).standard_normal((width, int(np.prod(model.shape))))
    image = operator(model.units.new_tensor(noise))
    basis = images = image[:0]
    block = _new_directions(image, basis)
    for _ in range(steps):
        image = operator(block)
        basis, images = torch.cat([basis, block]), torch.cat([images, image])
        reduced = basis @ images.T
        inverses, mixes = np.linalg.eig(reduced.cpu().numpy())
        found = abs(inverses) > _EXHAUSTED * abs(inverses).max()
        values = shift + 1 / inverses[found].astype(complex)
        order = np.argsort(remoteness(eigen, values), kind="stable")[: 2 * width]
        values, mixes = values[order], mixes[:, found][:, order]
        block = _new_directions(image, basis)
        # Only the latest images reach beyond the basis.
        beyond = (block @ image.T).cpu().numpy() @ mixes[-len(image) :]
        misfits = np.linalg.norm(beyond, axis=0) * abs(values - shift)
        if (misfits[: eigen.count + 1] < accuracy).all():
            break
    parts = np.where(values.imag < 0, mixes.imag, mixes.real)
    combinations = basis.new_tensor(parts / np.linalg.norm(parts, axis=0)).T
    return Spectrum(operator, values, combinations @ basis, combinations @ images)


def _new_directions(block: Tensor, basis: Tensor) -> Tensor:
    """Orthonormal vectors for what `block` adds to `basis`. Twice is enough against round-off."""
    for _ in range(2):
        floor = _EXHAUSTED * block.norm()
        factor, triangle = torch.linalg.qr((block - block @ basis.T @ basis).T)
        turn, sizes, _ = torch.linalg.svd(triangle)
        block = (factor @ turn[:, sizes > floor]).T
    return block
