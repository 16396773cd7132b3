"""The places in a plane region around which solutions vary quickly: holes and sharp corners."""

import math

import attrs
import numpy as np

from pde_core.geometry.arrays import Floats, lengths
from pde_core.geometry.body import Body

_RAYS = 360
_LEAST_ANGLE = 1.2 * math.pi


@attrs.frozen(eq=False)
class Corner:
    """A corner that juts into the region."""

    tip: Floats
    angle: float
    """What the region fills around it: over π."""
    anchor: Floats
    """The deepest point of the solid on the line that halves the corner."""


@attrs.frozen(eq=False)
class Hole:
    """About an ellipse. The line between its foci lies wholly in the hole."""

    centre: Floats
    extent: Floats
    """Half its size along x and y."""
    direction: Floats
    focus: float
    """The distance of the foci from the centre, along `direction`."""
    thickness: float
    """Half its size across `direction`."""


def find_corners(body: Body) -> list[Corner]:
    if body.dimensions != 2 or not len(tips := body.reentrant):
        return []
    radius = 1e-3 * min(float((shape.high - shape.low).min()) for shape in body.shapes.values())
    tips = tips[np.sort(np.unique((tips / radius * 100).round(), axis=0, return_index=True)[1])]
    found = [corner for tip in tips if (corner := _corner(body, tip, radius))]
    # The vertices next to a sharp tip look like corners too, though blunter ones.
    return [
        corner
        for index, corner in enumerate(found)
        if not any(
            math.dist(corner.tip, other.tip) < 10 * radius
            and (other.angle, -rank) > (corner.angle, -index)
            for rank, other in enumerate(found)
        )
    ]


def _corner(body: Body, tip: Floats, radius: float) -> Corner | None:
    def solid(angles: Floats) -> Floats:
        points = tip + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        return np.where(body.inside(points), 0.0, 1.0)

    step = 2 * math.pi / _RAYS
    angles = (np.arange(_RAYS) + 0.37) * step
    changes = np.roll(solid(angles), -1) - solid(angles)
    if np.abs(changes).sum() != 2:
        return None
    walls = angles[[changes.argmax(), changes.argmin()]]
    for halving in range(1, 30):
        further = walls + step / 2**halving
        walls = np.where(solid(further) == [0, 1], further, walls)
    wedge = (walls[1] - walls[0]) % (2 * math.pi)
    if 2 * math.pi - wedge < _LEAST_ANGLE:
        return None
    inwards = np.array([math.cos(walls[0] + wedge / 2), math.sin(walls[0] + wedge / 2)])
    reach = 2 * float(lengths((body.hull.high - body.hull.low)[None])[0])
    line = tip + np.geomspace(radius, reach, 256)[:, None] * inwards
    line = line[np.cumprod(~body.inside(line)) > 0]
    clearance = body.clearance(line)
    return Corner(
        tip, 2 * math.pi - wedge, line[(clearance >= clearance.max() * (1 - 1e-9)).argmax()]
    )


def find_holes(body: Body) -> list[Hole]:
    """Those that one shape makes, and that touch nothing else."""
    holes = []
    for name, shape in body.shapes.items() if body.dimensions == 2 else ():
        patches = [patch for patch in body.patches if patch.piece == name]
        within = (shape.low > body.hull.low).all() and (shape.high < body.hull.high).all()
        if not (within and patches and all(p.sign < 0 and p.test is None for p in patches)):
            continue
        points, _, weights = map(np.concatenate, zip(*(patch.quadrature() for patch in patches)))
        spreads, axes = np.linalg.eigh(np.cov(points.T, aweights=weights))
        axes = axes[:, ::-1].T if spreads[1] > 1.01 * spreads[0] else np.eye(2)
        axes = axes * np.sign(axes @ [1, 0.3])[:, None]
        low, high = (points @ axes.T).min(0), (points @ axes.T).max(0)
        centre, (long, short) = (low + high) / 2 @ axes, (high - low) / 2
        widest = math.sqrt(long**2 - short**2) if long > 1.01 * short else 0.0
        for focus in widest * np.array([0.99, 0.9, 0.7, 0.4, 0]):
            if shape.inside(centre + np.linspace(-focus, focus, 65)[:, None] * axes[0]).all():
                holes.append(Hole(centre, (shape.high - shape.low) / 2, axes[0], focus, short))
                break
    return holes
