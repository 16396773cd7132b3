"""Series of lattices and regions as ParaView collections (`.pvd`), through the vtk library."""

import html
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs
import numpy as np
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkRectilinearGrid

from io_archive.atomic import write_file
from io_archive.errors import FormatError
from io_archive.regions import CutLattice

_RESAMPLE = "only points on a lattice (.vtr, .vti, .vtu) are read. Resample it to an image."
_LATTICE = "lattice x", "lattice y", "lattice z"
"""The field data of a region: the ticks of the lattice that it was cut from."""


@attrs.frozen(eq=False)
class Frame:
    """Point data on a rectilinear grid at one time."""

    time: float
    axes: Sequence[np.ndarray]
    """The coordinates along each of zero to three axes."""
    fields: Mapping[str, np.ndarray]
    """Scalars `(*shape)` and vectors `(*shape, components)`, with `shape` the axes' lengths."""


def write_series(path: Path, frames: Iterable[Frame], inside: np.ndarray | None = None) -> None:
    """Write the collection `path`, and one file per frame beside it, holding one frame at a time.

    With a mask `inside` `(*shape)`, only the cells with every corner inside are kept.
    """
    grids = ((frame.time, _grid(frame)) for frame in frames)
    if inside is not None:
        grids = ((time, _cells_inside(grid, inside)) for time, grid in grids)
    _write_collection(path, grids)


def write_region_series(
    path: Path, region: CutLattice, frames: Iterable[tuple[float, Mapping[str, np.ndarray]]]
) -> None:
    """The same for a region. A frame is a time, and scalars or vectors at the region's points."""

    def grid_with(fields: Mapping[str, np.ndarray]) -> Any:
        grid = region.grid.NewInstance()
        grid.CopyStructure(region.grid)
        _add_fields(grid, fields, 1)
        for name, ticks in zip(_LATTICE, region.axes):
            grid.GetFieldData().AddArray(_array(name, ticks, 1))
        return grid

    _write_collection(path, ((time, grid_with(fields)) for time, fields in frames))


def _write_collection(path: Path, grids: Iterable[tuple[float, Any]]) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for index, (time, grid) in enumerate(grids):
        if isinstance(grid, vtkRectilinearGrid):
            writer, suffix = vtkIOXML.vtkXMLRectilinearGridWriter(), "vtr"
        else:
            writer, suffix = vtkIOXML.vtkXMLUnstructuredGridWriter(), "vtu"
        writer.SetInputData(grid)
        writer.SetDataModeToBinary()
        writer.SetCompressorTypeToNone()
        # vtk only logs a failed write, so the file is written from here.
        writer.WriteToOutputStringOn()
        writer.Write()
        name = f"{path.stem}_{index:04}.{suffix}"
        write_file(path.with_name(name), writer.GetOutputString().encode())
        ElementTree.SubElement(collection, "DataSet", timestep=repr(float(time)), file=name)
    ElementTree.indent(root)
    write_file(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _array(name: str, values: np.ndarray, dimensions: int) -> Any:
    """vtk counts points with x fastest, and takes only three components as a vector."""
    flat = values.reshape(-1, *values.shape[dimensions:], order="F")
    if flat.ndim == 2 and flat.shape[1] == 2:
        flat = np.pad(flat, ((0, 0), (0, 1)))
    array = numpy_to_vtk(np.ascontiguousarray(flat, dtype=np.float64), deep=True)
    # vtk puts the name into its XML as it is.
    array.SetName(html.escape(name))
    return array


def _grid(frame: Frame) -> Any:
    x, y, z = [*frame.axes, np.zeros(1), np.zeros(1), np.zeros(1)][:3]
    grid = vtkRectilinearGrid()
    grid.SetDimensions(len(x), len(y), len(z))
    grid.SetXCoordinates(_array("x", x, 1))
    grid.SetYCoordinates(_array("y", y, 1))
    grid.SetZCoordinates(_array("z", z, 1))
    _add_fields(grid, frame.fields, len(frame.axes))
    return grid


def _add_fields(grid: Any, fields: Mapping[str, np.ndarray], dimensions: int) -> None:
    data = grid.GetPointData()
    for name, values in fields.items():
        data.AddArray(_array(name, values, dimensions))
        if values.ndim > dimensions and data.GetVectors() is None:
            data.SetActiveVectors(name)


def _cells_inside(grid: Any, inside: np.ndarray) -> Any:
    from vtkmodules.vtkFiltersCore import vtkThreshold

    name = "inside the domain"
    grid.GetPointData().AddArray(_array(name, inside, inside.ndim))
    threshold = vtkThreshold()
    threshold.SetInputData(grid)
    threshold.SetInputArrayToProcess(0, 0, 0, vtkDataObject.FIELD_ASSOCIATION_POINTS, name)
    threshold.SetLowerThreshold(0.5)
    threshold.SetOutputPointsPrecision(threshold.DOUBLE_PRECISION)
    threshold.Update()
    cells = threshold.GetOutput()
    cells.GetPointData().RemoveArray(name)
    return cells


def read_series(path: Path, backwards: bool = False) -> Iterator[Frame]:
    """The frames of a collection of `.vtr`, `.vti` or `.vtu` files, in order of time.

    Trailing axes of one point are dropped. Files with only cell data give it at the cell centres.
    The points of a `.vtu` must lie on a lattice, whose other points are then NaN. Those on the
    boundary of a written region are left out.
    """
    try:
        entries = ElementTree.parse(path).getroot().iter("DataSet")
        files = sorted((float(entry.get("timestep", 0)), entry.attrib["file"]) for entry in entries)
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise FormatError(f"{path}: this is not a ParaView collection ({error})") from None
    if not files:
        raise FormatError(f"{path}: the collection lists no frames")
    for time, name in reversed(files) if backwards else files:
        yield _read_frame(time, path.parent / name)


def _read_frame(time: float, path: Path) -> Frame:
    readers = {
        ".vtr": vtkIOXML.vtkXMLRectilinearGridReader,
        ".vti": vtkIOXML.vtkXMLImageDataReader,
        ".vtu": vtkIOXML.vtkXMLUnstructuredGridReader,
    }
    if path.suffix not in readers:
        raise FormatError(f"{path}: {_RESAMPLE}")
    reader = readers[path.suffix]()
    faults = []
    for reporter in (reader, reader.GetExecutive()):
        reporter.AddObserver("ErrorEvent", lambda *_: faults.append(True))
    reader.SetFileName(str(path))
    reader.Update()
    grid = reader.GetOutput()
    if faults or not grid.GetNumberOfPoints():
        raise FormatError(f"{path}: the file is missing or damaged")
    if path.suffix == ".vtu":
        return _on_lattice(time, path, grid)
    axes, data = _axes(grid), grid.GetPointData()
    if not data.GetNumberOfArrays():
        axes = [(axis[1:] + axis[:-1]) / 2 if len(axis) > 1 else axis for axis in axes]
        data = grid.GetCellData()
    fields = {
        name: flat.reshape((*map(len, axes), *flat.shape[1:]), order="F").copy()
        for name, flat in _arrays(data)
    }
    return Frame(time, axes, fields)


def _arrays(data: Any) -> Iterator[tuple[str, np.ndarray]]:
    for array in filter(None, map(data.GetArray, range(data.GetNumberOfArrays()))):
        yield array.GetName(), vtk_to_numpy(array)


def _on_lattice(time: float, path: Path, grid: Any) -> Frame:
    points = vtk_to_numpy(grid.GetPoints().GetData())
    given = dict(_arrays(grid.GetFieldData()))
    axes, columns = [given[name].copy() for name in _LATTICE if name in given], list(points.T)
    if not axes:
        columns = [column for column in columns if np.ptp(column)]
        axes = [np.unique(column) for column in columns]
        if math.prod(map(len, axes)) > 8 * len(points):
            raise FormatError(f"{path}: {_RESAMPLE}")
    nodes = np.all([np.isin(column, ticks) for column, ticks in zip(columns, axes)], axis=0)
    places = tuple(np.searchsorted(ticks, column[nodes]) for column, ticks in zip(columns, axes))
    fields = {}
    for name, flat in _arrays(grid.GetPointData()):
        fields[name] = np.full((*map(len, axes), *flat.shape[1:]), np.nan)
        fields[name][places] = flat[nodes]
    return Frame(time, axes, fields)


def _axes(grid: Any) -> list[np.ndarray]:
    extent = grid.GetExtent()
    axes, stride = [], 1
    for axis in range(3):
        count = extent[2 * axis + 1] - extent[2 * axis] + 1
        axes.append(np.array([grid.GetPoint(index * stride)[axis] for index in range(count)]))
        stride *= count
    while axes and len(axes[-1]) == 1:
        axes.pop()
    return axes
