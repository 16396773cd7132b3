"""Solve (shift − J) x = b for the Jacobian J of a balance, by the quickest way that it allows."""

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.linalg.lapack import dpteqr
from scipy.sparse.linalg import bicgstab, splu

from pde_core import Diverged
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid

Inverse = Callable[[Floats], Floats]

LARGEST_DIRECT_3D = 6000
_SMALLEST_SEPARATED = 1000
_SEPARATED_ERROR = 1e-4
"""Newton's method removes what is left."""

_MOST_SKEWED = 1e8
"""The range of the scaling that makes an axis symmetric. Its cells alone may take 1e5."""

_SINGULAR = "The equations are singular, so they have no unique solution here."


class Jacobian:
    def __init__(self, matrix: scipy.sparse.csr_array, grid: Grid) -> None:
        self.matrix, self._grid = matrix, grid

    def inverse(self, shift: float = 0.0, accuracy: float = 1e-6) -> Inverse:
        """Of shift − J. `accuracy` is that of an iteration, which only a solid needs."""
        if self._separated:
            return self._separated.inverse(shift)
        size = self.matrix.shape[0]
        matrix = shift * scipy.sparse.eye_array(size, format="csr") - self.matrix
        if len(self._grid.axes) == 3 and size > LARGEST_DIRECT_3D:
            return _multigrid(matrix, self._grid, accuracy)
        return _direct(matrix)

    @functools.cached_property
    def _separated(self) -> "_Separated | None":
        cells, size = self._grid.cells, self.matrix.shape[0]
        if len(cells) < 2 or size != math.prod(cells) or size < _SMALLEST_SEPARATED:
            return None
        with np.errstate(all="ignore"), contextlib.suppress(Diverged):
            separated = _Separated(self.matrix, cells)
            shift = 1e-3 * abs(self.matrix.diagonal()).min()
            probe = np.random.default_rng(0).uniform(1, 2, size)
            found = separated.inverse(shift)(shift * probe - self.matrix @ probe)
            return separated if abs(found - probe).max() < _SEPARATED_ERROR else None
        return None


class _Separated:
    """A sum of one tridiagonal operator for each axis, each diagonalised (Lynch, Rice and Thomas).

    That is what constant coefficients and whole walls give. Its caller checks whether it fits.
    Along one axis a fast flow may leave no basis, and each line of modes is then solved directly.
    """

    def __init__(self, matrix: scipy.sparse.csr_array, cells: tuple[int, ...]) -> None:
        self._cells, self._bases, self._rates = cells, [], np.zeros(cells)
        self._flow: scipy.sparse.csr_array | None = None
        diagonal = matrix.diagonal()
        # The lines through the largest cell lose no digits to the other axes' terms.
        origin = int(abs(diagonal).argmin())
        for axis, count in enumerate(cells):
            stride = math.prod(cells[axis + 1 :])
            line = origin + (np.arange(count) - origin // stride % count) * stride
            above, below = (matrix.diagonal(side * stride)[line[:-1]] for side in (1, -1))
            own = diagonal[line] - diagonal[origin] * (1 - 1 / len(cells))
            scale = np.cumprod(np.append(1, np.sqrt(above / below)))
            if not scale.max() < _MOST_SKEWED * scale.min():
                along = scipy.sparse.diags_array([below, own, above], offsets=[-1, 0, 1])
                before, after = map(scipy.sparse.eye_array, (math.prod(cells[:axis]), stride))
                self._flow = scipy.sparse.kron(before, scipy.sparse.kron(along, after))
                self._bases.append((np.eye(count), np.eye(count)))
                continue
            sign = np.sign(above[0])
            sums = sign * (own + np.append(above, 0) + np.append(0, below))
            # Made definite, it goes to the one LAPACK routine that keeps the digits of small
            # eigenvalues when the cells differ by many orders of magnitude.
            lift = (sums - 1e-12 * abs(own)).max() + 1e-2 * abs(diagonal[origin])
            values, _, vectors, _ = dpteqr(
                np.nan_to_num(lift - sign * own),
                np.nan_to_num(-np.sqrt(above * below)),
                np.eye(count),
                compute_z=2,
            )
            self._bases.append((vectors.T * scale, vectors / scale[:, None]))
            self._rates += (sign * (lift - values)).reshape(-1, *[1] * (len(cells) - 1 - axis))

    def inverse(self, shift: float) -> Inverse:
        rates = (shift - self._rates).ravel()
        if self._flow is None:
            return lambda right: self._transformed(self._transformed(right, 0) / rates, 1)
        lines = _direct(scipy.sparse.csr_array(scipy.sparse.diags_array(rates) - self._flow))
        return lambda right: self._transformed(lines(self._transformed(right, 0)), 1)

    def _transformed(self, values: Floats, direction: int) -> Floats:
        for count, pair in zip(self._cells, self._bases, strict=True):
            values = values.reshape(count, -1).T @ pair[direction].T  # each axis moves to the end
        return values.ravel()


def _direct(matrix: scipy.sparse.csr_array) -> Inverse:
    rows = abs(matrix).sum(axis=1)
    if not (np.isfinite(rows).all() and rows.all()):
        raise Diverged(_SINGULAR)
    matrix.data /= np.repeat(rows, np.diff(matrix.indptr))
    try:
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01)
    except RuntimeError:
        raise Diverged(_SINGULAR) from None
    return lambda right: np.asarray(factors.solve(right / rows))


def _multigrid(matrix: scipy.sparse.csr_array, grid: Grid, accuracy: float) -> Inverse:
    """Algebraic multigrid on each channel's own terms preconditions the whole."""
    from pyamg import ruge_stuben_solver  # slow to import, and only solids need it

    volumes = grid.volumes.flatten().numpy()
    size, diagonal = len(volumes), matrix.diagonal()
    if not (np.isfinite(diagonal).all() and diagonal.all()):
        raise Diverged(_SINGULAR)
    # Times the volumes diffusion is symmetric, and one factor for each channel removes its units.
    weights = volumes * np.sign(diagonal).reshape(-1, size)
    weights = (weights / (weights * diagonal.reshape(-1, size)).mean(1, keepdims=True)).ravel()
    matrix = scipy.sparse.diags_array(weights) @ matrix
    blocks = [matrix[at : at + size, at : at + size] for at in range(0, len(weights), size)]
    own = scipy.sparse.csr_matrix(scipy.sparse.block_diag(blocks) if blocks[1:] else matrix)
    # Multigrid needs no positive neighbour, so it gets the diffusion that upwinding would add.
    pushing = scipy.sparse.triu(own.maximum(own.T).maximum(0), 1)
    pushing += pushing.T
    own = scipy.sparse.csr_matrix(own - pushing + scipy.sparse.diags(np.ravel(pushing.sum(1))))
    cycle = ruge_stuben_solver(own, max_coarse=500, coarse_solver="splu").aspreconditioner()

    def iterate(right: Floats) -> Floats:
        # Its test for a breakdown is absolute.
        length = np.linalg.norm(right := weights * right) or 1
        found, _ = bicgstab(matrix, right / length, rtol=accuracy, maxiter=200, M=cycle)
        if not np.isfinite(found).all():
            raise Diverged("The iterative solver for solids did not converge.")
        return np.asarray(found * length)

    return iterate
