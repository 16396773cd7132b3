"""The cells of a lattice that lie in a region, with those on its boundary cut to follow it."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkExtractCells
from vtkmodules.vtkFiltersGeneral import vtkTableBasedClipDataSet
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter

_SIZES = "Length", "Area", "Volume"
_FLAT = 1e-9
"""A cut cell under this share of a whole one lies on a boundary that runs through nodes."""


@attrs.frozen(eq=False)
class CutLattice:
    axes: Sequence[np.ndarray]
    grid: Any
    """A `vtkUnstructuredGrid`, with no data."""
    nodes: np.ndarray
    """For each point of the grid: its node, counted with the last axis fastest, or else −1."""
    cuts: np.ndarray
    """`(n, axes)`: the points that are no nodes, in the grid's order."""
    measure: float

    def at_points(self, on_lattice: np.ndarray, at_cuts: np.ndarray) -> np.ndarray:
        """Values `(nodes, ...)` and `(cuts, ...)`, in the order of the grid's points."""
        values = on_lattice[self.nodes]
        values[self.nodes < 0] = at_cuts
        return np.asarray(values)


def cut_lattice(
    axes: Sequence[np.ndarray],
    inside: np.ndarray,
    contains: Callable[[np.ndarray], np.ndarray],
    crossings: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> CutLattice:
    """`inside` `(*shape)` marks the nodes in the region, and `contains` any points `(n, axes)`.

    `crossings` gives the points of the boundary between points inside and points outside.
    """
    grid = _clipped(inside)
    indices = _indices(grid, len(axes))
    between = (indices % 1 != 0).sum(1)
    low, high = (to(indices).astype(int) for to in (np.floor, np.ceil))
    first, second = (np.column_stack([a[i] for a, i in zip(axes, at.T)]) for at in (low, high))
    on_edge, first_in = between == 1, inside[tuple(low.T)][:, None]
    points = first.copy()
    points[on_edge] = crossings(
        np.where(first_in, first, second)[on_edge], np.where(first_in, second, first)[on_edge]
    )
    # vtk fans some cut cells out from a point within. It belongs amid the corners around it.
    cells, corners = _corners(grid)
    is_hub = between[corners] > 1
    amid = _means(cells[~is_hub], points[corners[~is_hub]], grid.GetNumberOfCells())
    hubs = _means(corners[is_hub], amid[cells[is_hub]], len(points))
    points[between > 1] = hubs[between > 1]
    _set_points(grid, points)

    sizes, centres = _sizes(grid, len(axes)), _means(cells, points[corners], len(amid))
    kept = sizes > _FLAT * np.prod([np.diff(axis).min() for axis in axes])
    # A cell that spans a notch has all its corners on the boundary.
    is_cut = np.bincount(cells, between[corners] == 0, len(amid)) < 2 ** len(axes)
    kept[kept & is_cut] = contains(centres[kept & is_cut])
    used = np.unique(corners[kept[cells]])
    nodes = np.where(between == 0, np.ravel_multi_index(tuple(low.T), inside.shape), -1)[used]
    cuts = points[used][nodes < 0]
    return CutLattice(axes, _extracted(grid, kept), nodes, cuts, float(sizes[kept].sum()))


def _clipped(inside: np.ndarray) -> Any:
    """On a lattice of whole numbers, cut halfway between each node inside and each outside."""
    image = vtkImageData()
    image.SetDimensions([*inside.shape, 1, 1][:3])
    image.GetPointData().SetScalars(numpy_to_vtk(inside.ravel("F").astype(float), deep=True))
    clip = vtkTableBasedClipDataSet()
    clip.SetInputData(image)
    clip.SetValue(0.5)
    clip.Update()
    clip.GetOutput().GetPointData().Initialize()
    return clip.GetOutput()


def _indices(grid: Any, dimensions: int) -> np.ndarray:
    if not grid.GetNumberOfCells():
        return np.zeros((0, dimensions))
    return np.array(vtk_to_numpy(grid.GetPoints().GetData())[:, :dimensions], dtype=float)


def _corners(grid: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each corner of each cell: the cell, and the point."""
    counts = np.diff(vtk_to_numpy(grid.GetCells().GetOffsetsArray()))
    corners = np.array(vtk_to_numpy(grid.GetCells().GetConnectivityArray()))
    return np.arange(len(counts)).repeat(counts), corners


def _means(groups: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, column, count) for column in rows.T])
    return np.asarray(sums / np.bincount(groups, minlength=count).clip(1)[:, None])


def _set_points(grid: Any, positions: np.ndarray) -> None:
    points = vtkPoints()
    padded = np.pad(positions, ((0, 0), (0, 3 - positions.shape[1])))
    points.SetData(numpy_to_vtk(padded, deep=True))
    grid.SetPoints(points)


def _sizes(grid: Any, dimensions: int) -> np.ndarray:
    sizes = vtkCellSizeFilter()
    sizes.SetInputData(grid)
    sizes.Update()
    found = sizes.GetOutput().GetCellData().GetArray(_SIZES[dimensions - 1])
    return np.array(vtk_to_numpy(found))


def _extracted(grid: Any, kept: np.ndarray) -> Any:
    """Its points stay in their order."""
    extract = vtkExtractCells()
    extract.SetInputData(grid)
    extract.SetCellIds(np.flatnonzero(kept).tolist(), int(kept.sum()))
    extract.Update()
    extract.GetOutput().GetCellData().Initialize()
    return extract.GetOutput()
