"""PhiFlow on the problem of benchmarks/problems/flow/obstacle-start.toml, in float32.

The whole roll-out is one `jax.jit` around a scan, so no Python runs between steps, and each
conjugate-gradient solve starts from the pressure of the step before.
"""

import math
from typing import Any

import jax
import numpy as np
from phi.jax import flow

from benchmarks.harness.timing import seconds_per_call

VISCOSITY, END = 0.005, 0.5
_DISC = flow.Obstacle(flow.Sphere(x=1, y=0.5, radius=0.125))
_SIDES = {"x-": flow.vec(x=1, y=0), "x+": flow.ZERO_GRADIENT, "y": flow.PERIODIC}
_PRESSURE_SIDES = {"x-": flow.ZERO_GRADIENT, "x+": 0, "y": flow.PERIODIC}
# MacCormack cannot pad with a vector. The stream is uniform at the inlet, so this is the same.
_ADVECTED_SIDES = {"x": flow.ZERO_GRADIENT, "y": flow.PERIODIC}
# The adjoint has no warm start. At 0.03 the gradient is already 23% off, and at 0.1, 48%.
_ADJOINT = 0.03

Arrays = tuple[Any, ...]


def measure(cells: list[int], scheme: str, steps: int, tolerance: float) -> dict[str, Any]:
    """Seconds for a roll-out, forward and with its gradient, and its end on the lower faces."""
    dt, (nx, ny) = END / steps, cells
    substeps = math.ceil(4 * VISCOSITY * dt * ny**2)
    with flow.math.NUMPY:
        stream = flow.StaggeredGrid(flow.vec(x=1.0, y=0.0), _SIDES, flow.Box(x=4, y=1), x=nx, y=ny)
        level = flow.CenteredGrid(0, _PRESSURE_SIDES, stream.bounds, x=nx, y=ny)

    def projected(velocity: Any, guess: Any, relative: float) -> Arrays:
        adjoint = flow.Solve("CG", _ADJOINT, 0, level, max_iterations=10_000)
        solve = flow.Solve("CG", relative, 0, guess, max_iterations=10_000, gradient_solve=adjoint)
        velocity, pressure = flow.fluid.make_incompressible(velocity, _DISC, solve)
        fields = (velocity.vector["x"], velocity.vector["y"], pressure)
        return tuple(field.values.native("x,y") for field in fields)

    def fields(state: Arrays) -> tuple[Any, Any]:
        u, v, p = (flow.wrap(array, flow.spatial("x,y")) for array in state)
        velocity = flow.stack({"x": u, "y": v}, flow.dual("vector"))
        return stream.with_values(velocity), level.with_values(p)

    def step(state: Arrays) -> Arrays:
        velocity, pressure = fields(state)
        free = velocity.with_boundary(_ADVECTED_SIDES)
        velocity = getattr(flow.advect, scheme)(free, free, dt).with_boundary(_SIDES)
        velocity = flow.diffuse.explicit(velocity, VISCOSITY, dt, substeps=substeps)
        return projected(velocity, pressure, tolerance)

    def roll_out(state: Arrays) -> Any:
        return jax.lax.scan(lambda state, _: (step(state), None), state, length=steps)[0]

    def pull_back(state: Arrays) -> Any:
        """`jax.grad` of the scan fails on PhiFlow's warm start, so each step is taken again."""
        (u, v, p), states = jax.lax.scan(lambda s, _: (step(s), s), state, length=steps)
        return jax.lax.scan(
            lambda slope, s: (jax.vjp(step, s)[1](slope)[0], None),
            (2 * u, 2 * v, 0 * p),
            states,
            reverse=True,
        )[0]

    zero = np.zeros(cells, np.float32)
    u, v, _ = jax.jit(lambda state: projected(*fields(state), 1e-4))((zero + 1, zero, zero))
    start = (u, v, jax.numpy.asarray(zero))
    forward, gradient = jax.jit(roll_out), jax.jit(pull_back)
    u, v, _ = forward(start)
    once = seconds_per_call(lambda: jax.block_until_ready(forward(start)), 0.5, 0)
    both = seconds_per_call(lambda: jax.block_until_ready(gradient(start)), 0.5, 1)
    end = np.stack([np.concatenate([zero[:1] + 1, u[:-1]]), v])
    # PhiFlow is not charged for the second forward pass, which an unrolled loop would not need.
    return {"forward": once, "gradient": max(both - once, once), "end": end.tolist()}
