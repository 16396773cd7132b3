"""A solid's surface as an eye far away sees it: which point of it each pixel shows.

The geometry's own faces are sampled more finely than the pixels, and the nearest sample wins. So
edges and thin parts are as sharp as the picture, and the solution is read only where it is seen.
"""

from collections.abc import Sequence

import attrs
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from pde_core import Domain
from pde_core.geometry.arrays import lattice, runs
from pde_core.geometry.patches import Patch

EYES = (1.0, -1.4, 0.9), (-1.0, 1.4, -0.9)
"""From above and from below. Between them they see every side of a box."""

_PIXELS = 260
_SAMPLES = 1.6
"""Along a pixel's width. Over √2 leaves no pixel of a slanted face without one."""

_THINNEST = 1 / 30
"""A box that is thinner along an axis, as a share of its length, is drawn stretched to this."""

_INSET = 0.02
"""Of a cell. On an edge itself, the samples of two faces would tie."""

_CORNERS = lattice(*[np.array([_INSET, 1 - _INSET])] * 2)
_LIGHT = np.array([-0.35, 0.55, 0.76])
"""To the right, up and towards the eye."""

_CREASE, _STEP = 0.85, 6
"""An edge is drawn where neighbours' normals have a cosine under this, or depths so many pixels."""


@attrs.frozen(eq=False)
class Surface:
    domain: Domain
    frame: np.ndarray
    """`(3, 3)`: the directions to the right, up and towards the eye."""
    seen: np.ndarray
    """`(pixels, pixels)`: where the solid is."""
    points: np.ndarray
    brightness: np.ndarray

    @classmethod
    def of(cls, domain: Domain, eye: Sequence[float]) -> "Surface":
        frame = _frame(np.array(eye))
        to_pixels, offset = _projection(domain, frame)
        drawn = [_samples(patch, to_pixels, frame[2]) for patch in domain.body.patches]
        points, normals = (np.concatenate(each) for each in zip(*drawn))
        positions = points @ to_pixels + offset
        across, up = positions[:, :2].astype(int).clip(0, _PIXELS - 1).T
        depth = np.full((_PIXELS, _PIXELS), -np.inf)
        np.maximum.at(depth, (up, across), positions[:, 2])
        nearest = np.flatnonzero(positions[:, 2] == depth[up, across])
        winner = np.zeros(depth.shape, int)
        winner[up[nearest], across[nearest]] = nearest
        for axis in (0, 1):  # samples thin out at a pole or a sharp tip, and may miss a pixel
            before, after = np.roll(depth, 1, axis), np.roll(depth, -1, axis)
            missed = np.minimum(before, after) > depth + _STEP
            depth[missed], winner[missed] = before[missed], np.roll(winner, 1, axis)[missed]
        seen, facing = np.isfinite(depth), normals[winner] @ frame.T
        brightness = 0.74 + 0.26 * (facing @ _LIGHT).clip(0)
        brightness[_edges(np.where(seen, depth, -1e6), facing)] *= 0.55
        return cls(domain, frame, seen, points[winner[seen]], brightness[seen])

    def draw(self, panel: Axes, values: np.ndarray, colours: ScalarMappable) -> None:
        image = np.ones((*self.seen.shape, 3))
        image[self.seen] = colours.to_rgba(values)[:, :3] * self.brightness[:, None]
        panel.imshow(image, origin="lower", interpolation="bilinear", extent=(0, 1, 0, 1))
        for axis, (right, up) in zip(self.domain.space, 0.08 * self.frame[:2].T):
            panel.plot([-0.1, right - 0.1], [0, up], color="0.3", linewidth=0.8, clip_on=False)
            name = self.domain.names[axis]
            panel.text(1.45 * right - 0.1, 1.45 * up, name, ha="center", va="center")
        panel.set(xlim=(0, 1), ylim=(0, 1))
        panel.set_axis_off()


def _frame(eye: np.ndarray) -> np.ndarray:
    right = np.cross([0, 0, 1], eye)
    frame = np.array([right, np.cross(eye, right), eye])
    return np.asarray(frame / np.linalg.norm(frame, axis=1, keepdims=True))


def _projection(domain: Domain, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the offset that take a point to its pixel and its depth."""
    lengths = np.array([np.ptp(domain.bounds[axis]) for axis in domain.space])
    stretch = np.maximum(_THINNEST * lengths.max() / lengths, 1) if domain.is_box else np.ones(3)
    turned = (frame * stretch).T
    outline = np.concatenate([patch.outline() for patch in domain.body.patches]) @ turned
    low, high = outline.min(0), outline.max(0)
    scale = (_PIXELS - 6) / (high - low)[:2].max()
    return scale * turned, _PIXELS / 2 - scale * (low + high) / 2


def _samples(patch: Patch, to_pixels: np.ndarray, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and normals that cover the part of `patch` that faces the eye."""
    low, width = patch.low, patch.width
    corners, normals = patch.face.at((low[:, None] + width[:, None] * _CORNERS).reshape(-1, 2))
    facing = (patch.sign * normals @ eye > 0).reshape(-1, 4).any(1)
    corners = (corners @ to_pixels[:, :2]).reshape(-1, 2, 2, 2)[facing]
    sides = [np.linalg.norm(np.diff(corners, axis=a), axis=-1).max((1, 2)) for a in (1, 2)]
    counts = np.ceil(_SAMPLES * np.column_stack(sides)).astype(int).clip(1) + 1
    cell, step = runs(counts.prod(1))
    within = np.column_stack(np.divmod(step, counts[cell, 1])) / (counts[cell] - 1)
    within = within.clip(_INSET, 1 - _INSET)
    points, normals = patch.face.at(low[facing][cell] + width[facing][cell] * within)
    normals = patch.sign * normals
    kept = slice(None) if patch.test is None or not len(points) else patch.test(points, normals)
    return points[kept], normals[kept]


def _edges(depth: np.ndarray, normals: np.ndarray) -> np.ndarray:
    edges = np.zeros(depth.shape, bool)
    for axis in (0, 1):
        edges |= (normals * np.roll(normals, 1, axis)).sum(-1) < _CREASE
        for shift in (1, -1):
            edges |= depth - np.roll(depth, shift, axis) > _STEP
    return edges
