"""Coordinates under the user's names.

The code knows each axis by one character: x, y and z for the first three in space, digits for the
rest, and t. `Domain.names` leads back from these to the names in the file.

>>> names = axis_names({"r": [0, 1], "age": [0, 80], "t": [0, 1]})
>>> names
{'x': 'r', 'y': 'age', 't': 't'}
>>> readings("raget", names), side_name("y_min", names)
(['xyt'], 'age_min')
"""

from collections.abc import Mapping
from typing import Any

from pde_core.errors import ProblemError, nearest
from pde_core.language.syntax import is_name
from pde_core.symbols import SPACE, USUAL_SPACE

OPTIONS = ("periodic", "region", "axisymmetric")
"""The keys of `[domain]` that are no coordinates."""

Names = Mapping[str, str]
"""By axis, the name that the file gives it."""


def axis_names(domain: Mapping[str, Any]) -> dict[str, str]:
    """From `[domain]`. Names other than x, y and z put the axes in the order of the file."""
    space = [key for key in domain if key not in (*OPTIONS, "t")]
    for name in space:
        _check(name, domain[name])
    if len(space) > len(SPACE):
        raise ProblemError(f"the limit is {len(SPACE)} coordinates besides t")
    names = dict(zip(SPACE, space, strict=False))
    if set(space) <= set(USUAL_SPACE):
        names = {axis: axis for axis in USUAL_SPACE if axis in space}
    return names | ({"t": "t"} if "t" in domain else {})


def _check(name: str, interval: object) -> None:
    if name == "n":
        raise ProblemError("'n' is kept for the normal, as in u_n; give that axis another name")
    if not is_name(name):
        raise ProblemError(f"{name!r} is no name; use letters, digits and '_'")
    ends = interval if isinstance(interval, list | tuple) else ()
    if len(ends) == 2 and not all(isinstance(end, str) and is_name(end) for end in ends):
        return
    if option := nearest(name, OPTIONS):
        raise ProblemError(f"unknown key '{name}'. Did you mean '{option}'?")


def readings(suffix: str, names: Names) -> list[str]:
    """The ways to read `suffix` as a run of names, each with one character for an axis."""
    found: list[list[str]] = [[""]]
    for end in range(1, len(suffix) + 1):
        ending = (axis for axis, name in names.items() if suffix.endswith(name, 0, end))
        ways = [way + axis for axis in ending for way in found[end - len(names[axis])]]
        found.append(ways[:2])  # a second one is enough to show that it is ambiguous
    return found[-1]


def side_name(piece: str, names: Names) -> str:
    """A piece of the boundary as the file writes it."""
    axis, _, end = piece.partition("_")
    return f"{names.get(axis, axis)}_{end}" if end in ("min", "max") else piece
