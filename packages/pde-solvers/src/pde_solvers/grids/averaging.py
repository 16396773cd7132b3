"""Means over cells, of values on other cells."""

from collections.abc import Sequence

from torch import Tensor


def overlaps(old: Tensor, new: Tensor) -> Tensor:
    """From the faces of two rows of cells, the share `(new, old)` of each new one in each old."""
    return old.clamp(new[:-1, None], new[1:, None]).diff() / new.diff()[:, None]


def mapped(values: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """`values` `(..., *cells)` with a matrix `(new, old)` applied along each axis that varies."""
    for dim, matrix in enumerate(matrices, -len(matrices)):
        if matrix is not None and values.ndim >= -dim and values.shape[dim] > 1:
            values = (values.movedim(dim, -1) @ matrix.T.to(values)).movedim(-1, dim)
    return values
