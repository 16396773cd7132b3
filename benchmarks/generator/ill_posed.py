"""Traps with no answer, or with a whole family of them."""

import math

from benchmarks.generator.draws import Draw, Posed
from benchmarks.generator.nonlinear import self_heating

BRATU_LIMIT = 3.513830719


def unbalanced(draw: Draw) -> Posed:
    """One wall draws off what a uniform source makes, but a narrow source adds to it."""
    extra = "*".join(map(draw.density, draw.bumps(draw.dimensions), draw.axes))
    return draw.pose(
        [f"{draw.laplacian()} + k*A/L^2*(1 + {draw.decades(3e-3, 1)}*{extra}) = 0"],
        {f"{draw.axes[0]}_max": "-k*T_n = k*A/L", "boundary": "T_n = 0"},
        {"peak": draw.peak(math.nan)},
        solvable=False,
    )


def resonance(draw: Draw) -> Posed:
    """At a natural frequency: any multiple of the mode solves it, or if it is driven, nothing."""
    mode = draw.choice(range(1, 6))
    return draw.pose(
        [f"T_xx + ({mode}*pi/L)^2*(T - base) = 0"],
        {"x_min": "T = base", "x_max": draw.choice(["T = base", "T = base + A"])},
        {"crest": draw.rise(math.nan, 0.5 / mode)},
        solvable=False,
    )


def no_inflow(draw: Draw) -> Posed:
    """Nothing says what flows in. The outflow may have a condition instead."""
    sign, outflow = draw.choice([("+", "x_max"), ("-", "x_min")])
    return draw.pose(
        [f"T_t {sign} {draw.uniform(0.6, 2)}*L/t_end*T_x = 0"],
        {"initial": "T = base + A*sin(pi*x/L)", **draw.choice([{}, {outflow: "T = base"}])},
        {"middle": draw.rise(math.nan, 0.5, t=1)},
        solvable=False,
    )


def runaway(draw: Draw) -> Posed:
    """Bratu's slab past its limit, where it has no steady state."""
    return draw.pose(
        [self_heating(draw, BRATU_LIMIT * (1 + draw.decades(1e-3, 1)))],
        {"boundary": "T = base"},
        {"peak": draw.peak(math.nan)},
        solvable=False,
    )


def endless_flux(draw: Draw) -> Posed:
    """A wall's value jumps, so the flux through the warm part is infinite."""
    normal, along = draw.axes
    warm = f"{normal}_min where {draw.inside(draw.bump(), along)}"
    return draw.pose(
        [f"{draw.laplacian()} = 0"],
        {warm: "T = base + A", "boundary": "T = base"},
        {"flux": draw.outflow(math.nan, warm)},
        solvable=False,
    )
