"""A problem given as Python values: arrays stand where a file would be named."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np
import torch

from pde_core.errors import ProblemError, located
from pde_core.geometry.arrays import Floats

Columns = dict[str, Floats]
_OPTIONS = ("beyond", "overshoot")


@runtime_checkable
class _Labelled(Protocol):
    """Columns by name: a dict, a data frame or an `.npz` file."""

    def keys(self) -> Iterable[Any]: ...


@runtime_checkable
class _Listable(Protocol):
    """An array or a number of NumPy, torch or pandas."""

    def tolist(self) -> Any: ...


@attrs.frozen
class Arrays:
    """The `Loader` of the arrays that `without_arrays` took out, by the names that it left."""

    tables: dict[str, Columns] = attrs.field(factory=dict)
    solids: dict[str, Floats] = attrs.field(factory=dict)

    def table(self, name: str) -> Columns:
        return self.tables[_known(name, self.tables)]

    def triangles(self, name: str) -> Floats:
        return self.solids[_known(name, self.solids)]

    def named(self, key: str, columns: Any) -> Any:
        """A name for `columns`, which now belong to it. The name of a file stays."""
        if not isinstance(columns, _Labelled):
            return columns
        with located(key):
            self.tables[f"{key}.array.csv"] = _columns(columns)
        return f"{key}.array.csv"


def without_arrays(values: Mapping[str, Any]) -> tuple[dict[str, Any], Arrays]:
    """The document that a problem file would hold, and the arrays that it names as files."""
    document, arrays = dict(values), Arrays()
    if (data := document.get("data")) is not None:
        sets = data["files"] if isinstance(data, Mapping) and [*data] == ["files"] else data
        listed = enumerate(sets if isinstance(sets, list | tuple) else [sets], 1)
        document["data"] = {"files": [arrays.named(f"data.{n}", each) for n, each in listed]}
    for key, change in (("tables", _table), ("shapes", _shape), ("training", _setting)):
        if isinstance(table := document.get(key), Mapping):
            document[key] = {name: change(name, entry, arrays) for name, entry in table.items()}
    return plain(document), arrays


def plain(value: Any) -> Any:
    """`value` in the types of TOML. An entry that is None is left out."""
    if isinstance(value, Mapping):
        entries = {}
        for key in (key for key in value if value[key] is not None):
            with located(str(key)):
                entries[str(key)] = plain(value[key])
        return entries
    value = value.tolist() if isinstance(value, _Listable) else value
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float):
        raise ProblemError(f"a {type(value).__name__} is no text, number, array, list or dict")
    return value


def as_array(values: Any) -> Floats:
    """A float64 copy. No gradient passes through it."""
    try:
        if isinstance(values, torch.Tensor):
            values = values.detach().cpu().numpy()
        return np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError):
        raise ProblemError("give an array of real numbers") from None


def _table(name: str, entry: Any, arrays: Arrays) -> Any:
    if not isinstance(entry, Mapping):
        return arrays.named(f"tables.{name}", entry)
    columns = entry.get("file", {key: entry[key] for key in entry if key not in _OPTIONS})
    options = entry if "file" in entry else {key: entry.get(key) for key in _OPTIONS}
    return {**options, "file": arrays.named(f"tables.{name}", columns)}


def _shape(name: str, entry: Any, arrays: Arrays) -> Any:
    for kind, shape in (("polygon", (2,)), ("stl", (3, 3))):
        if not (isinstance(entry, Mapping) and isinstance(entry.get(kind), _Listable | _Labelled)):
            continue
        with located(f"shapes.{name}.{kind}"):
            if (array := as_array(entry[kind])).shape[1:] != shape:
                raise ProblemError(f"give an array of shape (n, {', '.join(map(str, shape))})")
        if kind == "polygon":
            return {**entry, kind: arrays.named(f"shapes.{name}", dict(zip("xy", array.T)))}
        arrays.solids[file := f"shapes.{name}.array.stl"] = array
        return {**entry, kind: file}
    return entry


def _setting(name: str, entry: Any, arrays: Arrays) -> Any:
    return arrays.named("training.points_file", entry) if name == "points_file" else entry


def _columns(given: Any) -> Columns:
    """Arrays of one shape, numbers that hold for every row, or the axes of a lattice in order."""
    columns = {}
    for name in given.keys():  # noqa: SIM118 - a data frame or an .npz file is no dict
        with located(str(name)):
            columns[str(name)] = as_array(given[name]).squeeze()
    shape = max((column.shape for column in columns.values()), key=len, default=())
    axes = {name: column for name, column in columns.items() if column.ndim == 1}
    if len(shape) > 1 and tuple(map(len, axes.values())) == shape:
        columns |= dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij")))
    if 0 in shape or not columns or any(c.shape not in ((), shape) for c in columns.values()):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise ProblemError(f"give arrays of one shape, by name; these are: {shapes or 'none'}")
    return {name: np.broadcast_to(column, shape).flatten() for name, column in columns.items()}


def _known(name: str, names: Mapping[str, object]) -> str:
    if name not in names:
        raise ProblemError(f"'{name}' is the name of a file. Give its contents as arrays.")
    return name
