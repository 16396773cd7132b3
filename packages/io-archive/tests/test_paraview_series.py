import numpy as np
import pytest
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData

from io_archive.errors import FormatError
from io_archive.paraview import Frame, read_series, write_series

AXES = [np.array([0, 0.1, 0.4, 1]), np.linspace(2, 3, 3), np.array([-1.0, 1])]
X, Y = np.meshgrid(*AXES[:2], indexing="ij")
PLANE = Frame(0, AXES[:2], {"φ<1>": X + 10 * Y, "velocity": np.stack([Y, -X], axis=-1)})


def read_with_vtk(path):
    reader = vtkIOXML.vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


@pytest.mark.parametrize("dimensions", range(4))
def test_a_series_reads_back_with_its_times(tmp_path, dimensions):
    axes = AXES[:dimensions]
    random = np.random.default_rng(0)
    shape = tuple(map(len, axes))
    frames = [
        Frame(time, axes, {"p": random.random(shape), "velocity": random.random((*shape, 3))})
        for time in (0, 1e-7 / 3)
    ]
    write_series(tmp_path / "a.pvd", frames)
    for read, written in zip(read_series(tmp_path / "a.pvd"), frames, strict=True):
        np.testing.assert_equal(
            (read.time, read.axes, read.fields), (written.time, written.axes, written.fields)
        )


@pytest.mark.parametrize(("inside", "cells"), [(None, 6), (X < 0.5, 4)])
def test_vtk_finds_each_value_at_its_point(tmp_path, inside, cells):
    write_series(tmp_path / "a.pvd", [PLANE], inside)
    grid = read_with_vtk(next(tmp_path.glob("*.vt?")))
    x, y, _ = np.array([grid.GetPoint(index) for index in range(grid.GetNumberOfPoints())]).T
    assert grid.GetNumberOfCells() == cells
    assert np.array_equal(vtk_to_numpy(grid.GetPointData().GetArray("φ<1>")), x + 10 * y)
    assert np.array_equal(vtk_to_numpy(grid.GetPointData().GetVectors()).T, [y, -x, 0 * x])


def test_cell_data_of_an_image_is_read_at_the_centres(tmp_path):
    image = vtkImageData()
    image.SetDimensions(3, 4, 1)
    image.SetSpacing(0.5, 1, 1)
    values = numpy_to_vtk(np.arange(6.0), deep=True)
    values.SetName("u")
    image.GetCellData().AddArray(values)
    writer = vtkIOXML.vtkXMLImageDataWriter()
    writer.SetFileName(str(tmp_path / "a.vti"))
    writer.SetInputData(image)
    writer.Write()
    (tmp_path / "a.pvd").write_text('<VTKFile><DataSet timestep="2" file="a.vti"/></VTKFile>')
    (frame,) = read_series(tmp_path / "a.pvd")
    np.testing.assert_equal(frame.axes, [[0.25, 0.75], [0.5, 1.5, 2.5]])
    assert frame.fields["u"].tolist() == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("name", ["a.pvd", "a_0000.vtr"])
def test_a_damaged_series_is_refused_by_name(tmp_path, name):
    write_series(tmp_path / "a.pvd", [PLANE])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-60])
    with pytest.raises(FormatError, match=name):
        list(read_series(tmp_path / "a.pvd"))
