"""A rough idea of a flow's speed and size, from which default grids and first strides follow."""

import math
from collections.abc import Sequence

import attrs
import sympy
import torch

from pde_core import Formulas, Stream, located_values, partial
from pde_solvers.flow.equations import FlowEquations
from pde_solvers.flow.surfaces import Surfaces


@attrs.frozen
class Scales:
    reynolds: float
    """With the smallest diffusivity, so it is the Péclet number if that is larger."""
    turnover: float
    """The speed over the size, or the rate of diffusion if that is faster."""
    speed: float


def flow_scales(
    surfaces: Surfaces, equations: FlowEquations, starts: Sequence[sympy.Expr]
) -> Scales:
    problem, dimensions = surfaces.problem, len(surfaces.low)
    located = located_values(problem.coordinates, problem.domain.interior(512, Stream(0, 0)))
    located |= problem.one_draw()
    initial = Formulas(starts)(located) or [torch.zeros(0)] * len(equations.channels)
    known = [
        torch.cat([surfaces.extremes(c), start]).nan_to_num() for c, start in enumerate(initial)
    ]
    size = float((surfaces.high - surfaces.low).min())
    # The forces on fluid at rest, with every scalar at its lowest and then at its highest.
    for c, (field, values) in enumerate(zip(equations.names, known, strict=True)):
        ends = torch.stack(values.aminmax()) if c >= dimensions and len(values) else torch.zeros(2)
        located[partial(field)] = ends.double()[:, None]
    forces = Formulas(channel.source for channel in equations.channels[:dimensions])(located)
    push = max(
        float(
            (
                force.abs().max() if axis in problem.domain.periodic else force.max() - force.min()
            ).nan_to_num(0, 0)
        )
        for axis, force in zip(problem.domain.space, forces, strict=True)
    )
    driven = min(math.sqrt(push * size) / 4, push * size**2 / (8 * equations.viscosity))
    speed = max(
        [driven, *(float(values.abs().max()) for values in known[:dimensions] if len(values))]
    )
    peclet = max(abs(channel.advection) / channel.diffusivity for channel in equations.channels)
    return Scales(speed * size * peclet, max(speed / size, equations.viscosity / size**2), speed)
