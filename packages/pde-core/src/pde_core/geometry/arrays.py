"""Array types. Geometry works in NumPy, whose calls are several times cheaper on small batches."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def as_floats(points: Tensor) -> Floats:
    return points.detach().to("cpu", torch.float64).numpy()


def lengths(vectors: Floats) -> Floats:
    """The Euclidean norm along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def lattice(*ticks: Floats) -> Floats:
    """All combinations `(n, len(ticks))` of one tick from each axis; one empty row for no axes."""
    if not ticks:
        return np.zeros((1, 0))
    return np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, len(ticks))


def gauss(faces: Floats, order: int) -> tuple[Floats, Floats]:
    """The nodes and weights of a Gauss rule with `order` nodes between each two `faces`."""
    roots, masses = np.polynomial.legendre.leggauss(order)
    halves = np.diff(faces)[:, None] / 2
    return (faces[:-1, None] + halves * (1 + roots)).ravel(), (halves * masses).ravel()


def runs(counts: Indices) -> tuple[Indices, Indices]:
    """Each index i repeated `counts[i]` times, and a counter that restarts with each i."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def shares(weights: Floats) -> Floats:
    """The `len(weights) + 1` breaks that divide [0, 1] in proportion to the weights."""
    totals = np.concatenate([[0.0], np.cumsum(weights)])
    return np.asarray(totals / totals[-1])


def choose(breaks: Floats, unit: Floats) -> tuple[Indices, Floats]:
    """The interval that holds each uniform number, and its place there, which is uniform again."""
    index = np.searchsorted(breaks[1:-1], unit, side="right")
    start = breaks[index]
    return index, (unit - start) / (breaks[index + 1] - start)
