"""The Scale-PINN paper's problems, networks and batches (Chiu et al., arXiv:2602.19475).

The formulas work on JAX and torch arrays alike.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

Derivative = Callable[[str], Sequence[Any]]
"""Gives one column for each field, differentiated along axes such as "", "t" or "xx"."""

CONDITION_POINTS = 50
"""Of each batch, these many lie at the initial time or on the walls."""


@attrs.frozen
class Recipe:
    bounds: Mapping[str, tuple[float, float]]
    residuals: Callable[[Derivative], list[Any]]
    initial: Callable[..., list[Any]] | None
    """Of the array library and the space coordinates, which are periodic. None for the cavity."""
    inputs: str
    affine: Callable[..., list[Any]]
    """`inputs`, as a function of the coordinates."""
    batch: int
    steps: int
    rate: float
    tau: float
    tau_alpha: float
    gammas: tuple[float, ...]
    """One for each field."""
    initial_weight: float
    boundary_weight: float
    multiplier: float = 1.0
    features: int = 128
    hidden: tuple[int, ...] = (128, 128, 128)
    branch: tuple[int, ...] = ()
    """Empty for a concatenated trunk."""
    activation: str = "silu"


def _allen_cahn(d: Derivative) -> list[Any]:
    (u,) = d("")
    return [d("t")[0] - 1e-4 * d("xx")[0] + 5 * (u**3 - u)]


def _kdv(d: Derivative) -> list[Any]:
    return [d("t")[0] + d("")[0] * d("x")[0] + 0.022**2 * d("xxx")[0]]


def _kuramoto_sivashinsky(d: Derivative) -> list[Any]:
    linear = d("xx")[0] / 16**2 + d("xxxx")[0] / 16**4
    return [d("t")[0] + 100 * (d("")[0] * d("x")[0] / 16 + linear)]


def _gray_scott(d: Derivative) -> list[Any]:
    (u, v), (u_t, v_t), (u_xx, v_xx), (u_yy, v_yy) = map(d, ("", "t", "xx", "yy"))
    return [
        u_t - 0.2 * (u_xx + u_yy) - 40 * (1 - u) + 1000 * u * v**2,
        v_t - 0.1 * (v_xx + v_yy) + 100 * v - 1000 * u * v**2,
    ]


def _cavity(reynolds: int, batch: int, steps: int, rate: float) -> Recipe:
    def residuals(d: Derivative) -> list[Any]:
        (u, v, _), (u_x, v_x, p_x), (u_y, v_y, p_y) = map(d, ("", "x", "y"))
        xx, yy = d("xx"), d("yy")
        return [
            u * u_x + v * u_y + p_x - (xx[0] + yy[0]) / reynolds,
            u * v_x + v * v_y + p_y - (xx[1] + yy[1]) / reynolds,
            u_x + v_y,
        ]

    small = reynolds <= 3200
    width = 32 if small else 64
    return Recipe(
        bounds={"x": (0, 1), "y": (0, 1)},
        residuals=residuals,
        initial=None,
        inputs="x; y; x-1; y-1",
        affine=lambda x, y: [x, y, x - 1, y - 1],
        batch=batch,
        steps=steps,
        rate=rate,
        tau=0.06 if small else 0.095,
        tau_alpha=1.0 if small else 0.5,
        gammas=(1 / reynolds, 1 / reynolds, 0.0),
        initial_weight=0,
        boundary_weight=15 if small else 10,
        features=4 * width,
        hidden=(width,) * 2,
        branch=(width,) * 3,
    )


RECIPES = {
    "allen-cahn": Recipe(
        bounds={"x": (-1, 1), "t": (0, 1)},
        residuals=_allen_cahn,
        initial=lambda xp, x: [x**2 * xp.cos(math.pi * x)],
        inputs="t; x",
        affine=lambda x, t: [t, x],
        batch=1000,
        steps=500_000,
        rate=2e-3,
        tau=0.45,
        tau_alpha=1.5,
        gammas=(1e-4,),
        initial_weight=100,
        boundary_weight=100,
    ),
    "kdv": Recipe(
        bounds={"x": (-1, 1), "t": (0, 1)},
        residuals=_kdv,
        initial=lambda xp, x: [xp.cos(math.pi * x)],
        inputs="t; x; t-1",
        affine=lambda x, t: [t, x, t - 1],
        batch=1000,
        steps=300_000,
        rate=1e-3,
        tau=0.1,
        tau_alpha=20,
        gammas=(0.022,),
        initial_weight=1000,
        boundary_weight=1000,
        activation="softplus",
    ),
    "kuramoto-sivashinsky": Recipe(
        bounds={"x": (0, 2 * math.pi), "t": (0, 0.4)},
        residuals=_kuramoto_sivashinsky,
        initial=lambda xp, x: [xp.cos(x) * (1 + xp.sin(x))],
        inputs="t; x/(2*pi); t-0.4",
        affine=lambda x, t: [t, x / (2 * math.pi), t - 0.4],
        batch=1000,
        steps=200_000,
        rate=1e-3,
        tau=0.2,
        tau_alpha=1.5,
        gammas=(100 / 256,),
        initial_weight=500,
        boundary_weight=5000,
        multiplier=2,
    ),
    "gray-scott": Recipe(
        bounds={"x": (-1, 1), "y": (-1, 1), "t": (0, 0.5)},
        residuals=_gray_scott,
        initial=lambda xp, x, y: [
            1 - xp.exp(-10 * ((x + 0.05) ** 2 + (y + 0.02) ** 2)),
            xp.exp(-10 * ((x - 0.05) ** 2 + (y - 0.02) ** 2)),
        ],
        inputs="t; x; y; t-0.5",
        affine=lambda x, y, t: [t, x, y, t - 0.5],
        batch=1000,
        steps=300_000,
        rate=2e-3,
        tau=0.015,
        tau_alpha=10,
        gammas=(0.2, 0.1),
        initial_weight=5000,
        boundary_weight=1000,
    ),
    "cavity-400": _cavity(400, batch=400, steps=50_000, rate=1e-3),
    "cavity-3200": _cavity(3200, batch=400, steps=50_000, rate=5e-4),
    "cavity-7500": _cavity(7500, batch=1000, steps=50_000, rate=5e-4),
    "cavity-10000": _cavity(10000, batch=2000, steps=80_000, rate=5e-4),
    "cavity-20000": _cavity(20000, batch=2400, steps=100_000, rate=5e-4),
}
