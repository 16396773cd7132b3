"""Steady traps with a singular first Jacobian, or with several roots of which one is stable."""

import math

from scipy import integrate, optimize

from benchmarks.generator.draws import Draw, Posed, number

STEFAN_BOLTZMANN = 5.67e-8
_WIDE_HABITAT = 0.02
"""With thinner edges than this, the middle of a habitat is full to 1e-10."""


def radiator(draw: Draw) -> Posed:
    """In SI units: a heating film in a slab that can only radiate, from one face."""
    film, emissivity = draw.bump(), draw.uniform(0.05, 1)
    ambient = draw.choice([0, 3, 293.15])
    face = ambient + draw.decades(30, 2000)
    power = emissivity * STEFAN_BOLTZMANN * (face**4 - ambient**4)
    drop = face * draw.decades(1e-3, 1)
    return draw.pose(
        [f"{draw.laplacian()} + {number(power)}/L*{draw.density(film, 'x')} = 0"],
        {
            "x_min": "T_n = 0",
            "x_max": f"-k*T_n = {emissivity}*{STEFAN_BOLTZMANN}*(T^4 - {ambient}^4)",
        },
        {
            "face": ({"value": "T", "at": draw.at(1)}, face),
            "hottest": ({"max": "T"}, face + drop),
            "drop": ("hottest - face", drop),
        },
        definitions={"k": power * draw.length * (1 - film.centre) / drop},
    )


def _half_habitat(gap: float) -> float:
    """Of u″ + u(1 − u) = 0, from u = 0 to its top at 1 − gap, with 1 − u = gap × cosh θ."""

    def slowness(angle: float) -> float:
        v = gap * math.cosh(angle)
        return 1 / math.sqrt(1 - 2 / 3 * (v * v + v * gap + gap * gap) / (v + gap))

    return float(integrate.quad(slowness, 0, math.acosh(1 / gap))[0])


def population(draw: Draw) -> Posed:
    """Logistic growth between deadly walls. Extinction solves it too, and is unstable."""
    edge, gap = draw.size, 0.0
    if edge > _WIDE_HABITAT:
        gap = math.exp(optimize.brentq(lambda g: _half_habitat(math.exp(g)) - 0.5 / edge, -40, -1))
    slope = math.sqrt(1 / 3 - gap**2 + 2 / 3 * gap**3) / edge
    return draw.pose(
        [f"{draw.laplacian()} + k/delta^2*T*(1 - T/A) = 0"],
        {"boundary": "T = 0"},
        {"peak": draw.peak(1 - gap), "lost": draw.outflow(slope, "x_min")},
        definitions={"base": 0, "delta": draw.scaled("x", edge)},
    )


def self_heating(draw: Draw, strength: float) -> str:
    return f"{draw.laplacian()} + {number(strength)}*k*A/L^2*exp((T - base)/A) = 0"


def ignition(draw: Draw) -> Posed:
    """Bratu's slab. The cooler of its two states, with θ under 4.8, is the stable one."""
    theta = draw.uniform(1, 4.5)
    return draw.pose(
        [self_heating(draw, theta**2 / (2 * math.cosh(theta / 4) ** 2))],
        {"boundary": "T = base"},
        {
            "peak": draw.peak(2 * math.log(math.cosh(theta / 4))),
            "lost": draw.outflow(theta * math.tanh(theta / 4), "x_max"),
        },
    )
