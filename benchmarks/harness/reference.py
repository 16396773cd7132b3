"""The published tables in benchmarks/reference."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parents[1] / "reference"

Array = NDArray[np.float64]


def table(name: str) -> NDArray[Any]:
    """The rows of NAME.csv, with columns by name. An empty cell is NaN."""
    return np.genfromtxt(FOLDER / f"{name}.csv", delimiter=",", names=True, dtype=None)


def scalar(case: str, parameter: str, quantity: str) -> tuple[float, float, float]:
    """The value, and the ends of the published interval; NaN where there is none."""
    rows = table("scalars")
    match = (rows["case"] == case) & (rows["parameter"] == parameter)
    (row,) = rows[match & (rows["quantity"] == quantity)]
    return float(row["value"]), float(row["low"]), float(row["high"])


def centre_line(source: str, reynolds: float, component: str) -> tuple[Array, Array]:
    """Points `(n, 2)` and values `(n,)` of "u" on x = 0.5 or "v" on y = 0.5 in the cavity.

    `source` is "ghia1982", "erturk2005", "botella1998" or "computed".
    """
    rows = table("cavity_computed" if source == "computed" else f"cavity_{source}_{component}")
    rows = rows[rows["re"] == reynolds]
    if not len(rows):
        raise LookupError(f"{source} has no rows at Re {reynolds:g}")
    points = np.full((len(rows), 2), 0.5)
    points[:, int(component == "u")] = rows[rows.dtype.names[1]]
    return points, rows[component]


def centre_line_difference(
    velocity: Callable[[Array], Array], source: str, reynolds: float
) -> float:
    """The largest difference from the table. `velocity` maps points `(n, 2)` to u, v `(n, ≥ 2)`."""
    lines = [centre_line(source, reynolds, component) for component in "uv"]
    gaps = [velocity(points)[:, axis] - values for axis, (points, values) in enumerate(lines)]
    return float(np.abs(np.concatenate(gaps)).max())
