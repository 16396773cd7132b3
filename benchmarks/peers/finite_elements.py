"""Six of the benchmark problems in NGSolve, each written by hand with a ladder of settings.

A rung is a polynomial order and a largest element. Curved walls get curved elements, inner unknowns
are condensed, and corners are graded, as an expert would have it.
"""

import itertools
import tomllib
from collections.abc import Callable
from typing import Any

import netgen.occ as occ
import ngsolve as ng
import ngsolve.meshes
import numpy as np
from ngsolve import ds, dx, grad, pi, sin, x, y, z

from benchmarks.harness.command import PROBLEMS
from pde_core.geometry.arrays import Floats

Fields = Callable[[Floats], Floats]
"""From points `(n, coordinates)` to values `(n, fields)`."""


def _mesh(shape: Any, order: int, size: float, dimensions: int = 2, **meshing: float) -> Any:
    mesh = ng.Mesh(occ.OCCGeometry(shape, dim=dimensions).GenerateMesh(maxh=size, **meshing))
    return mesh.Curve(order)


def _rectangle(left: float, bottom: float, width: float, height: float) -> Any:
    face = occ.MoveTo(left, bottom).Rectangle(width, height).Face()
    face.edges.name = "sides"
    return face


def _with_holes(face: Any, case: str) -> Any:
    """Less the disks of a case's file, whose edges are named as they are, without the numbers."""
    for name, disk in _shapes(case).items():
        hole = occ.Circle(tuple(disk["center"]), disk["radius"]).Face()
        hole.edges.name = name.rstrip("0123456789")
        face -= hole
    return face


def _shapes(case: str) -> dict[str, Any]:
    return dict(tomllib.loads((PROBLEMS / f"{case}.toml").read_text("utf-8"))["shapes"])


def _reader(field: Any, mesh: Any) -> Fields:
    """A point that a curved element just misses counts as on its wall."""

    def read(points: Floats) -> Floats:
        places = mesh(*points.T)
        found = np.full((len(points), field.dim), np.nan)
        found[places["nr"] >= 0] = field(places[places["nr"] >= 0])
        return found

    return read


def _linear(space: Any, left: Any, right: Any, field: Any = None) -> Fields:
    """One solve, directly in a plane, and in a solid by conjugate gradients with BDDC."""
    field = field or ng.GridFunction(space)
    form = ng.BilinearForm(left, condense=True, symmetric=True)
    rough = ng.Preconditioner(form, "bddc") if space.mesh.dim == 3 else None
    form.Assemble()
    load = ng.LinearForm(right).Assemble().vec
    load.data += form.harmonic_extension_trans * load
    if rough:
        inverse = ng.solvers.CGSolver(form.mat, rough.mat, tol=1e-9, maxiter=1000)
    else:
        inverse = form.mat.Inverse(space.FreeDofs(True), inverse="sparsecholesky")
    field.vec.data += inverse * (load - form.mat * field.vec)
    field.vec.data += form.harmonic_extension * field.vec + form.inner_solve * load
    return _reader(field, space.mesh)


def four_holes(order: int, size: float) -> Fields:
    mesh = _mesh(_with_holes(_rectangle(-0.5, -0.5, 1, 1), "suite/four-holes"), order, size)
    space = ng.H1(mesh, order=order, dirichlet=".*")
    (u, v), field = space.TnT(), ng.GridFunction(space)
    field.Set(1, definedon=mesh.Boundaries("sides"))
    return _linear(space, grad(u) * grad(v) * dx, ng.Parameter(0) * v * dx, field)


def helmholtz(order: int, size: float) -> Fields:
    cells = round(1 / size)
    space = ng.H1(
        ngsolve.meshes.MakeStructured2DMesh(nx=cells, ny=cells), order=order, dirichlet=".*"
    )
    (u, v), source = space.TnT(), (800 * pi**2 - 1) * sin(20 * pi * x) * sin(20 * pi * y)
    return _linear(space, (grad(u) * grad(v) - u * v) * dx, source * v * dx(bonus_intorder=4))


def back_step(order: int, size: float) -> Fields:
    """Taylor-Hood elements and Newton's method."""
    face = _rectangle(0, 0, 4, 2) - _rectangle(0, 1, 2, 1)
    face.edges.name = "wall"
    face.edges.Min(occ.X).name, face.edges.Max(occ.X).name = "inlet", "outlet"
    face.vertices.Nearest((2, 1, 0)).maxh = size / 20
    mesh = _mesh(face, 1, size, grading=0.7)
    velocity = ng.VectorH1(mesh, order=order, dirichletx="wall|inlet", dirichlety=".*")
    space = velocity * ng.H1(mesh, order=order - 1)
    ((u, p), (v, q)), state = space.TnT(), ng.GridFunction(space)
    state.components[0].Set((4 * y * (1 - y), 0), definedon=mesh.Boundaries("inlet"))
    stokes = 0.01 * ng.InnerProduct(ng.Grad(u), ng.Grad(v)) - ng.div(v) * p - ng.div(u) * q
    free, last = space.FreeDofs(), state.components[0]
    carried = (ng.Grad(u) * last + ng.Grad(last) * u) * v
    form, load = (
        ng.BilinearForm((stokes + carried) * dx),
        ng.LinearForm(ng.Grad(last) * last * v * dx),
    )
    matrix, right = ng.BilinearForm(stokes * dx).Assemble().mat, 0 * state.vec
    for _ in range(20):
        step = (matrix.Inverse(free, inverse="umfpack") * (right - matrix * state.vec)).Evaluate()
        state.vec.data += step
        if step.Norm() < 1e-3 * state.vec.Norm():
            break
        matrix, right = form.Assemble().mat, load.Assemble().vec
    return _reader(last, mesh)


def heat_exchanger(order: int, size: float) -> Fields:
    """BDF2 on one factorisation, after one step of backward Euler taken in two halves."""
    face = _with_holes(_rectangle(-8, -12, 16, 24), "suite/heat-exchanger")
    mesh = _mesh(face, order, size, curvaturesafety=1)
    space, steps = ng.H1(mesh, order=order), 5 * 2**order
    (u, v), step = space.TnT(), 3 / steps
    mass = ng.BilinearForm(u * v * dx, symmetric=True).Assemble().mat
    form = 1.5 / step * u * v * dx + grad(u) * grad(v) * dx + u * v * ds
    inverse = ng.BilinearForm(form, symmetric=True).Assemble().mat.Inverse(inverse="sparsecholesky")
    outside = mesh.BoundaryCF({"hot": 5, "warm": 1, "sides": 0.1})
    load, field = ng.LinearForm(outside * v * ds).Assemble().vec, ng.GridFunction(space)
    # Steps of 2/3 Δt share the matrix, and the first state lies midway between two of them.
    first = (inverse * load).Evaluate()
    second = (inverse * (load + 1.5 / step * (mass * first))).Evaluate()
    states = [(0 * load).Evaluate(), (0.5 * first + 0.5 * second).Evaluate()]
    while len(states) <= steps:
        known = (2 * states[-1] - 0.5 * states[-2]).Evaluate()
        states.append((inverse * (load + 1 / step * (mass * known))).Evaluate())

    def read(points: Floats) -> Floats:
        numbers, found = np.rint(points[:, 2] / step).astype(int), np.zeros((len(points), 1))
        for number in np.unique(numbers):
            field.vec.data = states[number]
            found[numbers == number] = _reader(field, mesh)(points[numbers == number, :2])
        return found

    return read


def heat_spreader(order: int, size: float) -> Fields:
    cells = [max(round(side / size), 1) for side in (0.04, 0.03, 0.01)]
    mesh = ngsolve.meshes.MakeStructured3DMesh(
        True, *cells, mapping=lambda a, b, c: (0.04 * a, 0.03 * b, 0.01 * c)
    )
    space = ng.H1(mesh, order=order)
    (u, v), flux = space.TnT(), 4e5 * (1 + ng.cos(pi * x / 0.04) * ng.cos(pi * y / 0.03))
    left = 390 * grad(u) * grad(v) * dx + 8000 * u * v * ds("top")
    rise = _linear(space, left, flux * v * ds("bottom", bonus_intorder=4))
    return lambda points: 300 + rise(points)


def cube_with_voids(order: int, size: float) -> Fields:
    halves = [occ.Box((0, 0, low), (1, 1, low + 0.5)) for low in (0, 0.5)]
    for ball in _shapes("suite/cube-with-voids").values():
        halves = [half - occ.Sphere(tuple(ball["center"]), ball["radius"]) for half in halves]
    space = ng.H1(_mesh(occ.Glue(halves), order, size, 3, curvaturesafety=1), order=order)
    (u, v), square = space.TnT(), x * x + y * y + z * z
    waves = sin(pi * x), sin(10 * pi * y), sin(5 * pi * z)
    source = 20 * ng.exp(sum(waves)) * (square - 1) / (square + 1) + 100 * np.prod(waves)
    left = (grad(u) * grad(v) + ng.IfPos(z - 0.5, 100, 64) * u * v) * dx
    return _linear(space, left, source.Compile() * v * dx(bonus_intorder=2))


def _ladder(orders: list[int], sizes: list[float]) -> list[tuple[int, float]]:
    return list(itertools.product(orders, sizes))


CASES: dict[str, tuple[Callable[[int, float], Fields], list[tuple[int, float]]]] = {
    "suite/four-holes": (four_holes, _ladder([2, 4, 6, 8], [0.3, 0.1])),
    "suite/helmholtz": (helmholtz, _ladder([4, 6, 8, 10], [0.1, 0.05])),
    "suite/back-step": (back_step, _ladder([2, 3, 4], [0.4, 0.2])),
    "suite/heat-exchanger": (heat_exchanger, _ladder([2, 3, 4, 5], [2.0, 1.0])),
    "tuning/heat-spreader": (heat_spreader, _ladder([2, 4, 6, 8], [0.02, 0.01])),
    "suite/cube-with-voids": (cube_with_voids, _ladder([3, 4, 5], [0.2, 0.1])),
}
