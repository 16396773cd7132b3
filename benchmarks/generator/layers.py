"""Steady traps: thin layers, inside and at a wall, and a faint signal."""

import math

import numpy as np
from scipy import linalg

from benchmarks.generator.bumps import STEP, Array
from benchmarks.generator.draws import Draw, Posed, number


def glue_line(draw: Draw) -> Posed:
    """A thin layer that resists as much as the rest. By transfer matrices, for one cosine mode."""
    (normal, *along), layer = draw.axes, draw.bump([STEP])
    ratio, wave = draw.size / draw.uniform(0.3, 3), math.pi**2 * len(along)

    def across(thickness: float, k: float) -> Array:
        """Carries T and k T′."""
        return np.asarray(linalg.expm(thickness * np.array([[0, 1 / k], [k * wave, 0]])))

    a, side = layer.half_width, [draw.uniform(0, 0.3) for _ in along]
    middle = across(a, ratio) @ across(layer.centre - a, 1) @ [0, 1]
    behind = across(a, 1) @ across(a, ratio) @ middle
    end = across(1 - layer.centre - 2 * a, 1) @ behind
    scale = math.prod(math.cos(math.pi * x) for x in side) / end[0]
    conductivities = [
        f"where({draw.inside(layer, normal)}, k_glue, k)",
        f"k + (k_glue - k)*{draw.profile(layer, normal)}",
    ]
    mode = "".join(f"*cos(pi*{axis}/L)" for axis in along)
    walls = {f"{normal}_min": "T = base", f"{normal}_max": f"T = base + A{mode}"}
    return draw.pose(
        ["div(conductivity*grad(T)) = 0"],
        {**walls, "boundary": "T_n = 0"} if along else walls,
        {
            "flux": ({"value": f"k*T_{normal}", "at": draw.at(0, *side)}, draw.flux * scale),
            "within": draw.rise(scale * middle[0], layer.centre, *side),
            "behind": draw.rise(scale * behind[0], layer.centre + 2 * a, *side),
        },
        definitions={
            "k_glue": draw.conductivity * ratio,
            "conductivity": draw.choice(conductivities),
        },
    )


def boundary_layer(draw: Draw) -> Posed:
    """Flow against a wall, or a fast reaction behind it, for one sine mode along the wall."""
    (normal, *along), thickness = draw.axes, draw.size
    flow, reaction, term = draw.choice(
        [
            (1 / thickness, 0.0, f"k/delta*T_{normal}"),
            (0.0, thickness**-2, "k/delta^2*(T - base)"),
        ]
    )
    sink = reaction + math.pi**2 * len(along)
    fast = flow / 2 + math.sqrt(flow**2 / 4 + sink)
    slow = -sink / fast
    far = math.exp(slow - fast)
    within = (math.exp(-fast * thickness) - far * math.exp(-slow * thickness)) / (1 - far)
    slow_mean = math.expm1(slow) / slow if sink else 1
    mean = (-math.expm1(-fast) / fast - math.exp(-fast) * slow_mean) / (1 - far)
    mode, mode_mean = "".join(f"*sin(pi*{axis}/L)" for axis in along), (2 / math.pi) ** len(along)
    return draw.pose(
        [f"{term} = {draw.laplacian()}"],
        {f"{normal}_max": f"T = base + A{mode}", "boundary": "T = base"},
        {
            "within": draw.rise(within, 1 - thickness, *[0.5] * len(along)),
            "uptake": draw.outflow(-mode_mean * (fast - slow * far) / (1 - far), f"{normal}_max"),
            "mean": ({"mean": "T - base"}, draw.amplitude * mode_mean * mean),
        },
        definitions={"delta": draw.scaled(normal, thickness)},
    )


def faint_signal(draw: Draw) -> Posed:
    """A standing wave on an offset of up to 1e9 times its size, beside a huge plain field."""
    half_waves = draw.choice(range(2, 13))
    wave = math.pi * (half_waves + draw.uniform(0.25, 0.75))
    probe = math.pi * (draw.choice(range(half_waves)) + draw.uniform(0.3, 0.7)) / wave
    return draw.pose(
        ["s_xx = 0", f"T_xx + ({number(wave)}/L)^2*(T - base) = 0"],
        {"x_min": ["s = huge", "T = base"], "x_max": ["s = 2*huge", "T = base + A"]},
        {
            "probe": draw.rise(math.sin(wave * probe) / math.sin(wave), probe),
            "slope": draw.outflow(wave / math.sin(wave), "x_min"),
            "crest": draw.peak(1 / abs(math.sin(wave))),
        },
        fields=["s", "T"],
        definitions={
            "base": draw.amplitude * draw.choice([0, draw.decades(1e5, 1e9)]),
            "huge": draw.amplitude * draw.decades(1e6, 1e15),
        },
    )
