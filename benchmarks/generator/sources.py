"""Steady traps: narrow sources, and small parts of walls."""

import cmath
import math

import numpy as np
from scipy import optimize

from benchmarks.generator.bumps import DIFFUSIBLE, GAUSSIAN, STEP, Array, Bump
from benchmarks.generator.draws import Draw, Posed
from benchmarks.generator.kernels import COLD, INSULATED, between_walls, heated_face, over_all_time


def _far_from(bump: Bump) -> float:
    return 0.15 if bump.centre > 0.5 else 0.85


def _potential(bump: Bump, dimensions: int) -> float:
    """At the centre of a round source of unit power in free space."""
    if dimensions == 2:
        return bump.radial_mean(lambda r: -math.log(r) / (2 * math.pi), 2)
    return bump.radial_mean(lambda r: 1 / (4 * math.pi * r), 3)


def fin(draw: Draw) -> Posed:
    """A narrow heater on a rod that loses heat along its length. By Green's function."""
    heater, m = draw.bump(), draw.uniform(0.5, 6)
    c, a = heater.centre, heater.half_width

    def temperature(offset: float) -> float:
        left = heater.integral(lambda s: math.sinh(m * (c + s)), high=offset)
        right = heater.integral(lambda s: math.sinh(m * (1 - c - s)), low=offset)
        total = left * math.sinh(m * (1 - c - offset)) + right * math.sinh(m * (c + offset))
        return total / (m * math.sinh(m) * heater.area)

    hottest = optimize.minimize_scalar(lambda s: -temperature(a * s), bounds=(-1, 1))
    lost = heater.integral(lambda s: math.sinh(m * (1 - c - s))) / (math.sinh(m) * heater.area)
    return draw.pose(
        [f"{draw.laplacian()} - k*({m}/L)^2*(T - base) + q = 0"],
        {"boundary": "T = base"},
        {
            "peak": draw.peak(-hottest.fun),
            "probe": draw.rise(temperature(_far_from(heater) - c), _far_from(heater)),
            "lost": draw.outflow(lost, "x_min"),
        },
        definitions={"q": f"k*A/L^2*{draw.density(heater, 'x')}"},
    )


def wire(draw: Draw) -> Posed:
    """A thin hot wire on the axis of a cylinder."""
    core, probe = Bump(draw.bump().shape, 0, draw.size / 2), draw.uniform(0.3, 0.7)
    return draw.pose(
        [f"-k*lap(T) = k*A/L^2*{draw.round_density(core, 'x', 2)}"],
        {"x_max": "T = base"},
        {
            "peak": draw.peak(_potential(core, 2)),
            "probe": draw.rise(-math.log(probe) / (2 * math.pi), probe),
        },
        domain={"axisymmetric": True},
    )


def _share_of_wall(centre: list[float]) -> float:
    """How much of a point source's heat leaves a cold box by the low side of the first axis."""
    # The terms fall as exp(−0.3 π n), and the first that is left out is under 1e-16.
    modes = np.meshgrid(*[math.pi * np.arange(1, 41, 2)] * (len(centre) - 1))
    decay = np.sqrt(sum(mode**2 for mode in modes))
    across = np.prod([4 * np.sin(mode * c) / mode for mode, c in zip(modes, centre[1:])], 0)
    return float((across * np.sinh(decay * (1 - centre[0])) / np.sinh(decay)).sum())


def hot_spot(draw: Draw) -> Posed:
    """A small disk or ball of heat in a cold box.

    Outside, all round sources of one power give the same field. At the centre they differ by
    their potentials in free space. So the heat kernel is needed only for a Gaussian.
    """
    dimensions, bumps = draw.dimensions, draw.bumps(draw.dimensions)
    gaussians = [Bump(GAUSSIAN, bump.centre, bump.half_width) for bump in bumps]
    centre, probe = [bump.centre for bump in bumps], [_far_from(bump) for bump in bumps]

    def temperature(point: list[float]) -> float:
        return over_all_time(
            lambda t: np.prod([between_walls(g, x, t, COLD) for g, x in zip(gaussians, point)], 0)
        )

    reshaped = _potential(bumps[0], dimensions) - _potential(gaussians[0], dimensions)
    offsets = [f"{axis} - {position}" for axis, position in draw.at(*centre).items()]
    radius = f"sqrt({' + '.join(f'({offset})^2' for offset in offsets)})"
    if dimensions == 2:
        radius = draw.choice([radius, f"hypot({', '.join(offsets)})"])
    return draw.pose(
        [f"{draw.laplacian()} + k*A/L^2*{draw.round_density(bumps[0], 'r', dimensions)} = 0"],
        {"boundary": "T = base"},
        {
            "centre": draw.rise(temperature(centre) + reshaped, *centre),
            "probe": draw.rise(temperature(probe), *probe),
            "lost": draw.outflow(_share_of_wall(centre), f"{draw.axes[0]}_min"),
        },
        definitions={"r": radius},
    )


def heater(draw: Draw) -> Posed:
    """A strip, square or Gaussian of flux on a plate whose other face is cold."""
    (normal, *along), thickness = draw.axes, draw.uniform(0.2, 1)
    bumps = draw.bumps(len(along), (STEP, *DIFFUSIBLE))
    centre, probe = [bump.centre for bump in bumps], [_far_from(bump) for bump in bumps]

    def temperature(point: list[float]) -> float:
        def kernel(t: Array) -> Array:
            spread = [between_walls(bump, x, t, INSULATED) for bump, x in zip(bumps, point)]
            return np.asarray(np.prod(spread, 0) * heated_face(thickness, t))

        return over_all_time(kernel)

    face = f"{normal}_max"
    heating = {face: f"k*T_n = q*{'*'.join(map(draw.profile, bumps, along))}"}
    if bumps[0].shape is STEP:
        part = {f"{face} where {' and '.join(map(draw.inside, bumps, along))}": "k*T_n = q"}
        heating = draw.choice([heating, part, part])
    return draw.pose(
        [f"{draw.laplacian()} = 0"],
        {**heating, f"{normal}_min": "T = base", "boundary": "T_n = 0"},
        {
            "centre": draw.rise(temperature(centre), thickness, *centre),
            "probe": draw.rise(temperature(probe), thickness, *probe),
            "power": draw.outflow(1, f"{normal}_min"),
        },
        definitions={"q": draw.flux / math.prod(bump.area for bump in bumps)},
        domain={normal: [0, draw.scaled(normal, thickness)]},
    )


def electrode(draw: Draw) -> Posed:
    """A short piece of wall has its own value, at one end of an insulated channel.

    cos πz maps the channel to a half plane, where the potential of a strip is Re acosh.
    """
    (normal, along), strip = draw.axes, draw.bump([STEP])
    c, a = strip.centre, strip.half_width
    height = 3  # The far end then changes the answers by exp(−2π height), under 1e-8.
    middle = math.cos(math.pi * c) * math.cos(math.pi * a)
    half = math.sin(math.pi * c) * math.sin(math.pi * a)
    whole_drop = math.pi * height - math.log(half)

    def potential(y: float, x: float) -> float:
        mapped = (cmath.cos(math.pi * complex(x, y)) - middle) / half
        return 1 - cmath.acosh(mapped).real / whole_drop

    beside = c + a * draw.uniform(2, 5)
    return draw.pose(
        [f"{draw.laplacian()} = 0"],
        {
            f"{normal}_min where {draw.inside(strip, along)}": "T = base + A",
            f"{normal}_max": "T = base",
            "boundary": "T_n = 0",
        },
        {
            "beside": draw.rise(potential(0, beside), 0, beside),
            "probe": draw.rise(potential(0.5, 0.5), 0.5, 0.5),
            "current": draw.outflow(math.pi / whole_drop, f"{normal}_max"),
        },
        domain={normal: [0, draw.scaled(normal, height)]},
    )
