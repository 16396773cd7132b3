"""Checked meshes from what users give: polygon corners, NACA digits and STL triangles."""

import re

import numpy as np

from pde_core.errors import ProblemError
from pde_core.geometry.arrays import Flags, Floats, lengths
from pde_core.geometry.assemblies import Assembly, assemble, bodies
from pde_core.geometry.meshes import Mesh

MOST_CORNERS = 5_000
MOST_TRIANGLES = 200_000
MOST_BODIES = 1_000
_STATIONS = 256
_SAME_END = 0.05
"""Of the chord: how far apart the two surfaces of an airfoil may begin, or end."""


def polygon(corners: Floats) -> Mesh:
    """The polygon through `corners` `(n, 2)`, in either direction, closed or not."""
    if len(corners) > MOST_CORNERS:
        raise ProblemError(f"has {len(corners)} corners; the limit is {MOST_CORNERS}")
    if not np.isfinite(corners).all():
        raise ProblemError("has a corner that is missing or not finite")
    steps = lengths(corners - np.roll(corners, 1, axis=0))
    corners = corners[steps > 1e-12 * steps.sum()]
    if len(corners) < 3:
        raise ProblemError("needs at least three different corners")
    segments = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)
    scaled = (segments - corners[0]) / steps.sum()
    for index, segment in enumerate(scaled[:-2]):
        others = scaled[index + 2 :]
        if (_straddles(segment[None], others) & _straddles(others, segment[None])).any():
            raise ProblemError(
                f"crosses itself on the edge from {corners[index].tolist()}; "
                "list the corners in order around the outline"
            )
    if abs(_cross(scaled[:, 0], scaled[:, 1]).sum()) < 1e-12:
        raise ProblemError("encloses no area; list the corners in order around the outline")
    return Mesh(segments)


def is_lednicer(rows: Floats) -> bool:
    """Whether `rows` `(n, 2)` are two counts, and then two surfaces that run from nose to tail."""
    upper, lower = rows[0]
    if min(upper, lower) < 2 or upper % 1 or upper + lower != len(rows) - 1:
        return False
    top, bottom = np.split(rows[1:, 0], [int(upper)])
    gaps = np.abs([top[0] - bottom[0], top[-1] - bottom[-1]])
    return bool((gaps < _SAME_END * (top[-1] - top[0])).all())


def from_lednicer(rows: Floats) -> Floats:
    """The corners in order: from the tail over the top to the nose, and back below."""
    top, bottom = np.split(rows[1:], [int(rows[0, 0])])
    return np.vstack([top[::-1], bottom])


def _cross(first: Floats, second: Floats) -> Floats:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


def _straddles(lines: Floats, segments: Floats) -> Flags:
    """Whether the ends of each segment lie clearly on opposite sides of its line."""
    direction = lines[:, 1] - lines[:, 0]
    first, second = (_cross(direction, segments[:, end] - lines[:, 0]) for end in (0, 1))
    return (np.minimum(first, second) < -1e-15) & (np.maximum(first, second) > 1e-15)


def naca(digits: object, angle: float, chord: float, nose: Floats) -> Mesh:
    """A four-digit section with a closed trailing edge, turned nose-up by `angle` degrees."""
    if not isinstance(digits, str) or not re.fullmatch("[0-9]{4}", digits):
        raise ProblemError('naca takes four digits in quotes, such as "0012" or "2412"')
    camber, crest, thickness = int(digits[0]) / 100, int(digits[1]) / 10, int(digits[2:]) / 100
    if thickness == 0 or (camber > 0 and crest == 0):
        raise ProblemError(f"NACA {digits} has no thickness, or a camber with no position")
    x = (1 - np.cos(np.linspace(0, np.pi, _STATIONS))) / 2
    profile = 0.2969 * np.sqrt(x) + np.polyval([-0.1036, 0.2843, -0.3516, -0.1260, 0], x)
    bend = camber / np.where(x < crest, crest, 1 - crest) ** 2
    # Points of the plane as complex numbers, so that a product turns them.
    mean_line = x + 1j * (camber - bend * (x - crest) ** 2)
    across = 5j * thickness * profile * np.exp(1j * np.arctan(2 * bend * (crest - x)))
    outline = np.concatenate([(mean_line + across)[:-1], (mean_line - across)[:0:-1]])
    outline = outline * chord * np.exp(-1j * np.radians(angle))
    return polygon(nose + np.column_stack([outline.real, outline.imag]))


def solid(triangles: Floats, unite: bool) -> Mesh | Assembly:
    """What `triangles` `(n, 3, 3)` enclose. Unless `unite`, bodies cancel where they overlap."""
    if len(triangles) > MOST_TRIANGLES:
        raise ProblemError(f"has {len(triangles)} triangles; the limit is {MOST_TRIANGLES}")
    if not np.isfinite(triangles).all():
        raise ProblemError("has a corner that is not finite")
    if len(triangles) < 4 or not np.ptp(triangles, axis=(0, 1)).all():
        raise ProblemError("encloses no volume")
    corners = triangles.reshape(-1, 3)
    # Exporters write one corner with slightly different digits, such as 0 and 1e-17.
    rounded = np.round((corners - corners.min(axis=0)) / np.ptp(corners, axis=0) * 1e7 + 0.137)
    _, first, numbers = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
    numbers = numbers.reshape(-1, 3)
    numbers = numbers[(numbers != np.roll(numbers, 1, axis=1)).all(axis=1)]
    ends = np.sort(np.stack([numbers, np.roll(numbers, 1, axis=1)]), axis=0)
    sides = ends[0] * len(first) + ends[1]
    edges, uses = np.unique(sides, return_counts=True)
    if len(open_edges := edges[uses % 2 == 1]):
        where = corners[first[open_edges[0] % len(first)]].round(6).tolist()
        raise ProblemError(
            f"is not closed: {len(open_edges)} edges border a gap, one of them at {where}; "
            "export it as a watertight solid"
        )
    facets = corners[first][numbers]
    if not unite or not (owners := bodies(sides)).any():
        return _closed(facets)
    if owners.max() >= MOST_BODIES:
        raise ProblemError(f"has {owners.max() + 1} bodies; the limit is {MOST_BODIES}")
    parts = [facets[owners == body] for body in range(owners.max() + 1)]
    # The two faces between bodies that touch may close each other, around nothing.
    if not (parts := [part for part in parts if not _is_flat(part.reshape(-1, 3))]):
        raise ProblemError("encloses no volume")
    return assemble([*map(_closed, parts)])


def _is_flat(corners: Floats) -> bool:
    extents = np.linalg.svd(corners - corners[0], compute_uv=False)
    return bool(extents[-1] <= 1e-7 * extents[0])


def _closed(facets: Floats) -> Mesh:
    mesh = Mesh(facets)
    if lengths(mesh.sizes @ mesh.normals) > 1e-6 * mesh.measure:
        raise ProblemError("passes through itself; repair its surface before exporting")
    return mesh
