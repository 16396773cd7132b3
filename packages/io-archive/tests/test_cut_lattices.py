"""Lattices cut to a region, as vtk's own reader and integrator see them."""

import math

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

from io_archive.paraview import read_series, write_region_series
from io_archive.regions import cut_lattice


def outside_ball(points):
    return np.linalg.norm(points - 0.47, axis=1) >= 0.3


def bracket(points):
    return (points[:, :2] <= 0.5 + 1e-9).any(1)


def written(path, contains, dimensions, cells):
    """The region on the unit cube, with the field 1 + x, and which nodes lie in it."""
    axes = [np.linspace(0, 1, cells + 1)] * dimensions
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, dimensions)
    inside = contains(nodes).reshape([cells + 1] * dimensions)

    def crossings(inner, outer):
        for _ in range(30):
            middle = (inner + outer) / 2
            within = contains(middle)[:, None]
            inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
        return inner

    region = cut_lattice(axes, inside, contains, crossings)
    field = region.at_points(1 + nodes[:, 0], 1 + region.cuts[:, 0])
    write_region_series(path / "a.pvd", region, [(0, {"u": field})])
    return region, inside


@pytest.mark.parametrize(
    ("contains", "dimensions", "volume", "within"),
    [
        (outside_ball, 1, 0.4, 1e-8),
        (outside_ball, 2, 1 - math.pi * 0.3**2, 2e-3),
        (outside_ball, 3, 1 - 4 / 3 * math.pi * 0.3**3, 2e-3),
        (bracket, 2, 0.75, 1e-7),
        (bracket, 3, 0.75, 1e-7),
    ],
)
def test_the_cells_have_the_volume_of_the_region(tmp_path, contains, dimensions, volume, within):
    region, _ = written(tmp_path, contains, dimensions, 24)
    reader, integrals = vtkXMLUnstructuredGridReader(), vtkIntegrateAttributes()
    reader.SetFileName(str(tmp_path / "a_0000.vtu"))
    integrals.SetInputConnection(reader.GetOutputPort())
    integrals.Update()
    size = (
        integrals.GetOutput().GetCellData().GetArray(["Length", "Area", "Volume"][dimensions - 1])
    )
    assert [size.GetValue(0), region.measure] == pytest.approx([volume] * 2, rel=within)
    grid = reader.GetOutput()
    x = vtk_to_numpy(grid.GetPoints().GetData())[:, 0]
    assert np.array_equal(vtk_to_numpy(grid.GetPointData().GetArray("u")), 1 + x)


@pytest.mark.parametrize("contains", [outside_ball, bracket])
def test_a_region_reads_back_on_its_lattice(tmp_path, contains):
    region, inside = written(tmp_path, contains, 2, 10)
    (frame,) = read_series(tmp_path / "a.pvd")
    np.testing.assert_equal(frame.axes, region.axes)
    expected = np.where(inside, 1 + region.axes[0][:, None], np.nan)
    np.testing.assert_equal(frame.fields["u"], expected)


def test_a_lattice_that_misses_the_region_has_no_cells(tmp_path):
    region, _ = written(tmp_path, lambda points: ~outside_ball(points), 2, 1)
    assert region.measure == 0 and (tmp_path / "a_0000.vtu").exists()
