"""Points from the user's files: the measurements of `[data]`, and collocation points."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pde_core.errors import ProblemError, located
from pde_core.geometry import Domain
from pde_core.loading import Loader


@attrs.frozen(eq=False)
class Measurements:
    field: str
    points: Tensor
    """`(n, len(coordinates))`"""
    values: Tensor
    """`(n,)`"""


def read_measurements(
    table: Mapping[str, Any] | None, fields: Sequence[str], domain: Domain, loader: Loader | None
) -> tuple[Measurements, ...]:
    """The measurements of each field that has some, from all the files together."""
    if table is None:
        return ()
    files = table.get("files")
    listed = isinstance(files, list) and files and all(isinstance(file, str) for file in files)
    if set(table) != {"files"} or not listed or loader is None:
        raise ProblemError('[data] has one key, such as files = ["probes.csv"], and needs a loader')
    rows: dict[str, list[Tensor]] = {}
    for file in table["files"]:
        with located("data.files"):
            read = loader.table(file)
        with located(f"data.files: {file}"):
            columns = named_columns(read, [*domain.names.values(), *fields])
            points = points_in(columns, domain)
            if not any(field in columns for field in fields):
                raise ProblemError(f"no column is named for a field ({', '.join(fields)})")
            for field in (field for field in fields if field in columns):
                measured = torch.cat([points, columns[field][:, None]], 1)
                rows.setdefault(field, []).append(measured[columns[field].isfinite()])
    joined = {field: torch.cat(parts) for field, parts in rows.items()}
    return tuple(Measurements(f, r[:, :-1], r[:, -1]) for f, r in joined.items() if len(r))


def read_points(file: object, domain: Domain, loader: Loader | None) -> Tensor | None:
    if file is None or file == "":
        return None
    with located("training.points_file"):
        if not isinstance(file, str) or loader is None:
            raise ProblemError("give the name of a CSV file, and a loader to read it")
        read = loader.table(file)
        with located(file):
            return points_in(named_columns(read, [*domain.names.values()]), domain)


def named_columns(
    table: Mapping[str, NDArray[np.float64]], names: Sequence[str]
) -> dict[str, Tensor]:
    """The columns called `names`. Letter case matters only where it tells two names apart."""
    columns = {}
    for header, values in table.items():
        alike = [name for name in names if name.lower() == header.lower() and name not in table]
        if header in names or len(alike) == 1:
            columns[header if header in names else alike[0]] = torch.tensor(values)
    return columns


def points_in(columns: Mapping[str, Tensor], domain: Domain) -> Tensor:
    """The points `(n, d)` that `columns` give, all of which must lie in `domain`."""
    if missing := [name for name in domain.names.values() if name not in columns]:
        raise ProblemError(f"the column '{missing[0]}' is missing")
    points = torch.stack([columns[name] for name in domain.names.values()], 1)
    if not (inside := within(domain, points)).all():
        raise ProblemError(f"the point {points[~inside][0].tolist()} lies outside the domain")
    return points


def within(domain: Domain, points: Tensor) -> Tensor:
    """Which `points` `(n, d)` lie in the region, the ranges of the parameters and the time."""
    inside = points.isfinite().all(1) & domain.contains(points)
    for column in range(len(domain.space), len(domain.coordinates)):
        start, end = domain.bounds[domain.coordinates[column]]
        inside &= (points[:, column] - (start + end) / 2).abs() <= (end - start) * (0.5 + 1e-9)
    return inside
