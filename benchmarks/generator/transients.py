"""Traps in space and time: sudden starts, short pulses and narrow peaks.

Where an answer is that of a half-space, heat travels at most a tenth of the box, and the far
walls change it by under 1e-10.
"""

import math

import numpy as np
from scipy import special

from benchmarks.generator.bumps import DIFFUSIBLE, GAUSSIAN, SECH, TRIANGLE, Bump
from benchmarks.generator.draws import SIZES, Asked, Draw, Posed, number
from benchmarks.generator.kernels import INSULATED, between_walls, on_ring


def quench(draw: Draw) -> Posed:
    """The walls at one corner suddenly change, or meet a fluid. A product of half-spaces."""
    depth, early, others = draw.uniform(0.02, 0.1), draw.size, draw.dimensions - 1
    skin = depth * math.sqrt(early)
    biot = draw.choice([math.inf, math.inf, draw.decades(0.1, 10) / skin])

    def remaining(x: float, t: float) -> float:
        reach = depth * math.sqrt(t)
        eta = x / (2 * reach)
        return float(math.erf(eta) + math.exp(-eta * eta) * special.erfcx(eta + biot * reach))

    def flux(t: float) -> Asked:
        sudden = 1 / (depth * math.sqrt(math.pi * t))
        slope = sudden if math.isinf(biot) else biot * remaining(0, t)
        entry = {"value": f"-k*T_{draw.axes[0]}", "at": draw.at(0, *[0.5] * others, t=t)}
        return entry, draw.flux * slope * remaining(0.5, t) ** others

    wall = "T = base + A" if math.isinf(biot) else f"T_n = {number(biot)}/L*(base + A - T)"
    corner = [skin] * draw.dimensions
    return draw.pose(
        [draw.heat_equation(depth)],
        {
            "initial": "T = base",
            ", ".join(f"{axis}_min" for axis in draw.axes): wall,
            "boundary": "T_n = 0",
        },
        {
            "early_flux": flux(early),
            "last_flux": flux(1),
            "skin": draw.rise(1 - remaining(skin, early) ** draw.dimensions, *corner, t=early),
        },
    )


def wall_pulse(draw: Draw) -> Posed:
    """A short pulse of flux on a thick wall. By Duhamel's integral."""
    pulse, depth = draw.bump(), draw.uniform(0.02, 0.1)

    def rise(x: float, offset: float) -> Asked:
        def kernel(since: float) -> float:
            return math.exp(-((x / depth) ** 2) / (4 * since)) / math.sqrt(math.pi * since)

        return draw.rise(pulse.response(kernel, offset), x, t=pulse.centre + offset)

    return draw.pose(
        [draw.heat_equation(depth)],
        {
            "initial": "T = base",
            "x_min": f"k*T_n = k*A/({depth}*L)*{draw.density(pulse, 't')}",
            "x_max": "T_n = 0",
        },
        {
            "during": rise(0, 0),
            "below": rise(depth * math.sqrt(draw.size), 2 * draw.size),
            "end": rise(0, 1 - pulse.centre),
        },
    )


def flash(draw: Draw) -> Posed:
    """A short pulse of heat throughout a cold box, in the shape of its slowest mode."""
    pulse, depth, dimensions = draw.bump(), draw.uniform(0.1, 0.3), draw.dimensions
    rate = dimensions * (math.pi * depth) ** 2
    during, end = (
        pulse.response(lambda since: math.exp(-rate * since), offset)
        for offset in (0, 1 - pulse.centre)
    )
    mode = "*".join(f"sin(pi*{axis}/L)" for axis in draw.axes)
    return draw.pose(
        [f"{draw.heat_equation(depth)} + k*A/({depth}*L)^2*{mode}*{draw.density(pulse, 't')}"],
        {"initial": "T = base", "boundary": "T = base"},
        {
            "during": draw.peak(during, t=pulse.centre),
            "mean": ({"mean": "T - base"}, draw.amplitude * end * (2 / math.pi) ** dimensions),
            "lost": draw.outflow(end * math.pi * (2 / math.pi) ** (dimensions - 1), "x_min"),
        },
    )


def _while_narrow(peak: Bump, depth: float) -> float:
    """A time by which the peak has spread by about its width, if that is not too early to ask."""
    return min(max((peak.half_width / depth) ** 2, SIZES[0]), 0.5)


def spill(draw: Draw) -> Posed:
    """A narrow peak spreads in a closed box, too slowly for the walls to move its top."""
    bumps, depth = draw.bumps(draw.dimensions, DIFFUSIBLE), draw.uniform(0.02, 0.05)
    early = _while_narrow(bumps[0], depth)

    def level(offset: float, t: float) -> float:
        time = np.array([depth**2 * t])
        return math.prod(
            bump.area * between_walls(bump, bump.centre + offset, time, INSULATED).item()
            for bump in bumps
        )

    # Sized so that what is left at the end is not lost in the offset's round-off.
    height = 1 / level(0, 1)
    start = f"T = base + {number(height)}*A*{'*'.join(map(draw.profile, bumps, draw.axes))}"
    probe = [bump.centre + depth for bump in bumps]
    return draw.pose(
        [draw.heat_equation(depth)],
        {"initial": start, "boundary": "T_n = 0"},
        {
            "early": draw.peak(height * level(0, early), t=early),
            "probe": draw.rise(height * level(depth, 1), *probe, t=1),
        },
    )


def ring(draw: Draw) -> Posed:
    """A narrow peak spreads while it is carried round a ring."""
    peak, depth, laps = draw.bump(DIFFUSIBLE), draw.uniform(0.03, 0.1), draw.uniform(0.1, 1.2)
    early, probe = _while_narrow(peak, depth), (peak.centre + laps + depth) % 1
    return draw.pose(
        [f"T_t + {laps}*L/t_end*T_x = ({depth}*L)^2/t_end*T_xx"],
        {"initial": f"T = base + A*{draw.density(peak, 'x')}"},
        {
            "early": draw.peak(on_ring(peak, 0, depth**2 * early), t=early),
            "probe": draw.rise(on_ring(peak, depth, depth**2), probe, t=1),
        },
        domain={"periodic": ["x"]},
    )


def laser(draw: Draw) -> Posed:
    """Axisymmetric: a small spot of flux is switched on over a thick block."""
    spot, depth = Bump(draw.bump().shape, 0, draw.size / 2), draw.uniform(0.02, 0.1)

    def on_axis(below: float, t: float) -> float:
        def point_source(radius: float) -> float:
            distance = math.hypot(radius, below)
            return math.erfc(distance / (2 * depth * math.sqrt(t))) / (2 * math.pi * distance)

        return spot.half_width * spot.radial_mean(point_source, 2)

    below = {"value": "T - base", "at": {"x": 0, "y": draw.scaled("y", spot.half_width)}}
    return draw.pose(
        [f"T_t = ({depth}*L)^2/t_end*lap(T)"],
        {
            "initial": "T = base",
            "y_min": f"k*T_n = {spot.half_width}*k*A/L*{draw.round_density(spot, 'x', 2)}",
            "boundary": "T_n = 0",
        },
        {
            "early": draw.peak(on_axis(0, draw.size), t=draw.size),
            "last": draw.peak(on_axis(0, 1)),
            "below": (below, draw.amplitude * on_axis(spot.half_width, 1)),
        },
        domain={"axisymmetric": True},
    )


def slug(draw: Draw) -> Posed:
    """A short pulse enters a pipe, and decays on its way. By characteristics."""
    pulse, speed, rate = draw.bump(), draw.uniform(0.5, 1.5), draw.uniform(0.5, 3)
    since = 0.3  # All of the pulse is then in the pipe.
    t = pulse.centre + since
    held = speed * pulse.area * pulse.response(lambda age: math.exp(-rate * age), since)
    return draw.pose(
        [f"T_t + {speed}*L/t_end*T_x = -{rate}/t_end*(T - base)"],
        {"initial": "T = base", "x_min": f"T = base + A*{draw.profile(pulse, 't')}"},
        {
            "passing": draw.rise(pulse.at(0) * math.exp(-rate * since), speed * since, t=t),
            "held": ({"mean": "T - base", "at": draw.at(t=t)}, draw.amplitude * held),
        },
    )


def pluck(draw: Draw) -> Posed:
    """A narrow peak on a string splits in two. By d'Alembert, with the image in the far end."""
    peak, speed = draw.bump([GAUSSIAN, SECH, TRIANGLE]), draw.uniform(0.1, 0.2)
    c, parting = peak.centre, peak.half_width / 2
    arrived = (peak.at(0) + peak.at(2 * speed) - peak.at(2 * (1 - c - speed))) / 2
    return draw.pose(
        [f"T_tt = ({speed}*L/t_end)^2*T_xx"],
        {"initial": [f"T = base + A*{draw.profile(peak, 'x')}", "T_t = 0"], "boundary": "T = base"},
        {
            "parting": draw.rise(peak.at(parting), c, t=parting / speed),
            "arrived": draw.rise(arrived, c + speed, t=1),
        },
    )
