"""What makes a steady solid affordable: narrow faces, and residuals that count by their reach.

Nearly all the work of a factorisation lies in the planes that cut a solid, and goes as the cube of
a face's rows. The finest ripples of a jump die out within a box, so they need no rows.
"""

import math

import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxTree
from pde_core.language.quantities import read_quantities
from pde_core.symbols import partials
from pinn_solver.patchwork.rows.groups import BALANCE
from pinn_solver.patchwork.rows.relations import System
from pinn_solver.patchwork.rows.sampled import Sampled

_UNJOINED, _LEAST_FACE_DEGREE = 2, 2
"""The degrees that a face lacks, and the fewest that it keeps."""

_REACH = 3.0
"""A moment of degree k counts (degree / k) to this power more. Powers from 2 to 4 do alike."""

_ELASTIC_BALANCE = 1e5
"""A clamped edge is singular, and too dear to grade. At 1e3 a bar ten times as long as it is thick
sheds a fifth of its load there; from 3e4 on, none."""

_AT_A_READING, _MOST_FOR_READINGS = 1 / 8, 70
"""The share of a shape at which a stress beside it is right to about 0.3%, and the boxes past which
no more are cut for that."""


def is_solid(system: System) -> bool:
    """Whether it is steady in three dimensions, and joins a value and a flux across every face."""
    problem, domain = system.problem, system.problem.domain
    needed = 2 * (len(problem.fields) - len(problem.unknown_fields)) - (system.pressure is not None)
    joined = all(join and join.count >= needed for join in system.joins)
    return len(domain.space) == 3 and not domain.timed and joined


def balance(system: System) -> float:
    """The weight of the mean and first moments of every residual."""
    fields = system.equations.term_fields[system.equations.term_orders.sum(1) > 1]
    can_bend = is_solid(system) and system.pressure is None and len(fields.unique()) >= 3
    return _ELASTIC_BALANCE if can_bend else BALANCE


def face_degree(system: System, degree: int) -> int:
    """That of the features on which the jumps between boxes of `degree` are projected."""
    return max(degree - _UNJOINED, _LEAST_FACE_DEGREE) if is_solid(system) else degree


def graded_to_readings(system: System, tree: BoxTree, share: float) -> BoxTree:
    """`tree`, cut down to each point beside a shape at which a stress or a flux is asked for.

    Refinement would take a round for each level, and fill the memory on the way.
    """
    problem = system.problem
    for quantity in read_quantities(problem).values() if is_solid(system) else ():
        if quantity.kind != "value" or not any(s.axes for s in partials(quantity.expression)):
            continue
        point = np.array([quantity.at[axis] for axis in problem.domain.space])
        for shape in problem.domain.body.shapes.values():
            size = _AT_A_READING * (shape.high - shape.low).max()
            is_beside = ((shape.low - size <= point) & (point <= shape.high + size)).all()
            while is_beside and len(tree) < _MOST_FOR_READINGS:
                holding = ((tree.low <= point) & (point <= tree.high)).all(axis=1, keepdims=True)
                if not (wide := holding & (tree.high - tree.low > size)).any():
                    break
                tree = tree.halved(wide, share)
    return tree


def graded_moments(sampled: Sampled, degree: int) -> Tensor:
    """`(g, k, q)`: what takes the moments past the first, of rows that hold √weight.

    A slow part of the residual spoils the fields more than a fast one. Counting it so halves the
    error, which is then near that of Galerkin's method.
    """
    sizes = [math.comb(k + 2, 2) for k in range(degree - 1)]
    degrees = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(sampled.weights)
    roots = sampled.weights[: len(sampled.features), :, None].sqrt()
    moments = torch.linalg.qr(sampled.features[..., : len(degrees)] * roots).Q
    graded: Tensor = (moments * (degree / degrees) ** _REACH)[..., degrees > 1].mT
    return graded.expand(len(sampled.boxes), -1, -1)
