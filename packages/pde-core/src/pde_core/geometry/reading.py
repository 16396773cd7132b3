"""From the `[domain]` and `[shapes]` tables to a `Domain`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pde_core.axes import Names, axis_names, side_name
from pde_core.errors import ProblemError, located, refuse_unknown
from pde_core.geometry import outlines
from pde_core.geometry.arrays import Floats
from pde_core.geometry.body import Body
from pde_core.geometry.domain import Domain
from pde_core.geometry.mixtures import Mixture
from pde_core.geometry.regions import Region, parse_region
from pde_core.geometry.shapes import Ball, Box, Face, Shape
from pde_core.loading import Loader
from pde_core.symbols import SPACE, USUAL_SPACE

Number = Callable[[Any], float]

LARGEST = 1e30
_SIDES = tuple(f"{axis}_{end}" for axis in SPACE for end in ("min", "max"))
_HALF_PLANE = "x ≥ 0"
_KEYS = {
    "center": ("center", "radius"),
    "radius": ("center", "radius"),
    "polygon": ("polygon",),
    "naca": ("naca", "angle", "chord", "nose"),
    "stl": ("stl", "scale", "overlap"),
}


def read_domain(
    domain: Mapping[str, Any],
    shapes: Mapping[str, Any],
    number: Number,
    loader: Loader | None = None,
) -> Domain:
    """`number` evaluates a constant expression, and `loader` fetches the files that shapes name."""
    with located("domain"):
        names = axis_names(domain)
    intervals = {}
    for axis, name in names.items():
        with located(f"domain.{name}"):
            intervals[axis] = _interval(domain[name], number)
    space = tuple(axis for axis in SPACE if axis in intervals)
    if all(axis == name for axis, name in names.items()):  # then shapes alone may span the space
        names = {axis: axis for axis in USUAL_SPACE}
    names.pop("t", None)
    if len(space) > len(USUAL_SPACE) and (shapes or "region" in domain):
        raise ProblemError("shapes: above three dimensions in space, the domain must be a box")
    if not intervals and "region" not in domain:
        raise ProblemError(
            "domain: is empty; give an interval such as `x = [0, 1]` or `t = [0, 1]`"
        )

    solids: dict[str, Shape] = {}
    if space or "region" not in domain:
        solids["box"] = _box([intervals[axis] for axis in space])
    for name, table in shapes.items():
        with located(f"shapes.{name}"):
            taken = [written for side in _SIDES for written in (side, side_name(side, names))]
            if not name.isidentifier() or name in ("box", "boundary", "initial", "where", *taken):
                raise ProblemError("needs another name: one word, and not that of a built-in place")
            solids[name] = _shape(table, names, number, loader)
            axes = tuple(_spanned(table, names))
            space = space or axes or SPACE[: len(solids[name].low)]
            if len(solids[name].low) != len(space) or axes not in ((), space):
                own = ", ".join(names.get(a, a) for a in axes or SPACE[: len(solids[name].low)])
                whole = ", ".join(names[axis] for axis in space)
                raise ProblemError(f"spans {own}, but the domain spans {whole}")
    with located("domain.region"):
        region = parse_region(domain.get("region", "box"), solids)
    used = {name for name, _ in region.uses()}
    named, solids = solids, {name: shape for name, shape in solids.items() if name in used}
    faces: list[tuple[str, str, Face]] = []
    for name, shape in solids.items():
        sides = (side for side in _SIDES if side[0] in space)
        faces += [(name, next(sides) if name == "box" else name, face) for face in shape.faces()]

    axisymmetric = domain.get("axisymmetric", False)
    with located("domain.axisymmetric"):
        _check_radius(axisymmetric, {axis: names[axis] for axis in space}, intervals)
    hull = region.hull(solids)
    if axisymmetric and hull.low[0] <= 0 and list(solids) != ["box"]:
        # Shapes may straddle the axis. It cuts them, and is then the side x_min.
        extent = np.abs([hull.low, hull.high]).max(axis=0)
        half = Box(np.array([0.0, *(-2 * extent[1:])]), 2 * extent)
        region, solids = Region((("+", region), ("&", _HALF_PLANE))), {_HALF_PLANE: half, **solids}
        faces.insert(0, (_HALF_PLANE, "x_min", half.faces()[0]))
    # STL files hold single precision.
    single = any("stl" in shapes.get(name, ()) for name in solids)
    with located("domain.region"):
        body = Body(region, solids, faces, 2e-7 if single else 1e-15, named)

    with located("domain.periodic"):
        known = {names[axis]: axis for axis in space}
        periodic = _periodic(domain.get("periodic", []), known, body, axisymmetric)
    hidden = {side for side in _SIDES if side[0] in periodic}
    if axisymmetric and body.hull.low[0] == 0:
        hidden.add("x_min")
    walls = Mixture(tuple(patch for patch in body.patches if patch.piece not in hidden))
    ends = zip(body.hull.low.tolist(), body.hull.high.tolist(), strict=True)
    bounds = dict(zip(space, ((low + 0.0, high) for low, high in ends), strict=True))
    if "t" in intervals:
        bounds["t"] = intervals["t"]
    return Domain(space, bounds, periodic, axisymmetric, body, walls, given_names=names)


def _numbers(value: object, number: Number, counts: Sequence[int], form: str) -> Floats:
    if not isinstance(value, list | tuple) or len(value) not in counts:
        raise ProblemError(f"must have the form {form}")
    numbers = np.array([number(item) for item in value], dtype=np.float64)
    if not (np.abs(numbers) <= LARGEST).all():
        raise ProblemError(f"must be finite, and at most {LARGEST:g} in size")
    return numbers


def _positive(table: Mapping[str, Any], key: str, number: Number) -> float:
    with located(key):
        value = number(table.get(key, 1))
        if not 1 / LARGEST <= value <= LARGEST:
            raise ProblemError(
                f"must lie between {1 / LARGEST:g} and {LARGEST:g}, not at {value:g}"
            )
    return value


def _interval(value: object, number: Number) -> tuple[float, float]:
    low, high = _numbers(value, number, [2], "[low, high]").tolist()
    if high <= low:
        raise ProblemError(f"[{low:g}, {high:g}] is empty; the low end comes first")
    if high - low < max(1e-10 * abs(low), 1 / LARGEST):
        raise ProblemError(f"[{low!r}, {high!r}] is too short to resolve; shift or rescale it")
    return low, high


def _box(intervals: Sequence[tuple[float, float]]) -> Box:
    return Box(*np.array(intervals, dtype=np.float64).reshape(-1, 2).T)


def _spanned(table: Mapping[str, Any], names: Names) -> list[str]:
    """The axes of a shape that is a box. A coordinate may itself be called `radius`."""
    is_box = set(table) <= set(names.values())
    return [axis for axis, name in names.items() if is_box and name in table]


def _shape(table: object, names: Names, number: Number, loader: Loader | None) -> Shape:
    if not isinstance(table, Mapping) or not table:
        raise ProblemError("must be a table such as { center = [0, 0], radius = 1 }")
    if axes := _spanned(table, names):
        return _box([_interval(table[names[axis]], number) for axis in axes])
    kind = next((key for key in _KEYS if key in table), "")
    refuse_unknown(table, _KEYS.get(kind, (*_KEYS, *names.values())))
    if kind == "naca":
        nose = _numbers(table.get("nose", [0, 0]), number, [2], "nose = [x, y]")
        (angle,) = _numbers([table.get("angle", 0)], number, [1], "angle = degrees")
        return outlines.naca(table["naca"], angle, _positive(table, "chord", number), nose)
    if kind == "polygon":
        return outlines.polygon(_corners(table["polygon"], [*names.values()][:2], number, loader))
    if kind == "stl":
        triangles = _needed(loader, table["stl"]).triangles(table["stl"])
        if (overlap := table.get("overlap", "solid")) not in ("solid", "void"):
            raise ProblemError('overlap: write "solid" or "void"')
        with located(table["stl"]):
            scaled = triangles.astype(np.float64) * _positive(table, "scale", number)
            return outlines.solid(scaled, unite=overlap == "solid")
    if len(table) < 2:
        raise ProblemError("a ball needs both `center` and `radius`")
    center = _numbers(table["center"], number, [1, 2, 3], "center = [x, y] or [x, y, z]")
    ball = Ball(center, _positive(table, "radius", number))
    return ball if len(center) > 1 else Box(ball.low, ball.high)


def _needed(loader: Loader | None, name: object) -> Loader:
    if not isinstance(name, str):
        raise ProblemError("must name a file, in quotes")
    if loader is None:
        raise ProblemError(f"cannot read '{name}', as no loader for files was given")
    return loader


def _corners(value: object, axes: list[str], number: Number, loader: Loader | None) -> Floats:
    if isinstance(value, str):
        columns = _needed(loader, value).table(value)
        names = axes if set(axes) <= set(columns) else list(columns)
        if len(names) != 2:
            raise ProblemError(
                f"'{value}' needs the columns {' and '.join(axes)}; it has {', '.join(columns)}"
            )
        rows = np.column_stack([columns[name] for name in names]).astype(np.float64)
        return outlines.from_lednicer(rows) if outlines.is_lednicer(rows) else rows
    form = 'polygon = [[x, y], [x, y], ...] or polygon = "corners.csv"'
    if not isinstance(value, list | tuple):
        raise ProblemError(f"must have the form {form}")
    return np.array([_numbers(corner, number, [2], form) for corner in value]).reshape(-1, 2)


def _check_radius(
    axisymmetric: object, space: Names, intervals: Mapping[str, tuple[float, float]]
) -> None:
    if not isinstance(axisymmetric, bool):
        raise ProblemError("must be true or false")
    if axisymmetric and ("x" not in space or len(space) > 2):
        raise ProblemError(
            "needs the radius, x or a name of your own, and at most one more axis in space"
        )
    if axisymmetric and (space["x"] == "z" or space.get("y") in ("r", "R", "rho", "radius", "x")):
        raise ProblemError(
            f"makes the first coordinate, {space['x']}, the radius; put the radius first"
        )
    if axisymmetric and intervals.get("x", (0, 0))[0] < 0:
        raise ProblemError(f"makes {space['x']} the radius, so {space['x']} cannot be negative")


def _periodic(value: object, space: Mapping[str, str], body: Body, radial: bool) -> frozenset[str]:
    axes = [value] if isinstance(value, str) else value
    if not isinstance(axes, list | tuple):
        raise ProblemError('must be a list of axes, such as ["x"]')
    for axis in axes:
        if axis not in [*space]:
            raise ProblemError(
                f"{axis!r} is not an axis in space; these are: {', '.join(space) or 'none'}"
            )
        if radial and space[axis] == "x":
            raise ProblemError(f"{axis} is the radius, so it cannot be periodic")
        if not body.is_box and not _sides_match(body, space[axis], [*space].index(axis)):
            raise ProblemError(
                f"{axis}_min and {axis}_max of the region do not match; it must start from `box`, "
                "and a shape that cuts one of these sides needs a copy that cuts the other"
            )
    return frozenset(space[axis] for axis in axes)


def _sides_match(body: Body, axis: str, column: int) -> bool:
    ends = body.hull.low[column], body.hull.high[column]
    for side, here, there in ((f"{axis}_min", *ends), (f"{axis}_max", *ends[::-1])):
        patches = [patch for patch in body.patches if patch.piece == side]
        if not patches:
            return False
        points = np.concatenate([patch.quadrature()[0] for patch in patches])
        on_hull = np.abs(points[:, column] - here).max() <= body.slack
        points[:, column] = there
        if not on_hull or not body.contains(points).all():
            return False
    return True
