"""Quadrature on the places inside a domain, and the choice of a rule for a quantity."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import sympy
import torch

from pde_core.analysis.features import Features, with_expressions
from pde_core.analysis.levels import is_ahead, outline
from pde_core.analysis.surfaces import curved_in
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Flags, Floats
from pde_core.geometry.patches import Patch
from pde_core.inner import InnerPlace
from pde_core.language.quantities import Quantity
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.verdict.quadrature import Rule, interior_rule, sharp_levels, surface_rule

_GAP = 1e-11
"""The two sides of a surface are read this share of the coordinates' size away from it."""

_ORDERS = (3, 2)
"""Of the Gauss rule on each cell of a shape's surface, and of the rough one."""


def is_measurable(place: InnerPlace) -> bool:
    """Whether its rule has true weights. Those on the zeros of a formula serve for means alone."""
    return bool(place.at or place.shape)


def inner_rule(
    place: InnerPlace,
    domain: Domain,
    features: Features,
    rough: bool = False,
    levels: Sequence[sympy.Expr] = (),
) -> Rule:
    """In space. On a surface it reads both sides, and so takes expressions with jumps."""
    if place.at:
        rule = interior_rule(domain, features, place.at, rough, levels)
        points, weights = rule.points.numpy(), rule.weights.numpy()
        normals = np.tile([float(axis == place.axis) for axis in domain.space], (len(points), 1))
    elif place.shape:
        points, normals, weights = _on_shape(place, domain, _ORDERS[rough])
    else:
        found = outline(place.level, domain)
        points, normals, weights = found.points, found.normals, np.ones(len(found.points))
    kept = is_ahead(place.part, domain.space, points)
    on, shares, directions = (torch.from_numpy(each[kept]) for each in (points, weights, normals))
    rule = Rule(on, shares, directions)
    if place.level is None:
        return rule
    sizes = np.abs([*domain.bounds.values()]).max(axis=1)
    gaps = np.zeros((len(points), len(sizes)))
    gaps[:, : len(domain.space)] = normals * sizes[: len(domain.space)].max(initial=0)
    gaps[:, -1] += sizes[-1] * (place.axis == "t")
    return attrs.evolve(rule, gaps=torch.from_numpy(_GAP * gaps[kept]))


def _on_shape(place: InnerPlace, domain: Domain, order: int) -> tuple[Floats, Floats, Floats]:
    body = domain.body

    def within(points: Floats, normals: Floats) -> Flags:
        step = 2 * body.slack * normals
        return body.inside(points + step) & body.inside(points - step)

    assert place.shape
    parts = (Patch.whole(place.name, face, 1).restricted(within) for face in place.shape.faces())
    rules = zip(*(part.quadrature(order) for part in parts if part), strict=True)
    points, normals, weights = map(np.concatenate, rules)
    return points, normals, weights


def quantity_rule(
    problem: Problem,
    solution: Solution,
    quantity: Quantity,
    features: Features,
    fixed: Mapping[str, float],
    rough: bool,
) -> Rule:
    """On its walls or its inner surfaces, or else along the axes that are not `fixed`."""
    domain = problem.domain
    if levels := sharp_levels(problem, solution):
        levels = tuple(dict.fromkeys([*levels, *curved_in(quantity.expression, problem)]))
    if quantity.over:
        return surface_rule(quantity.over, features, rough, levels)
    if not quantity.inner:
        return interior_rule(domain, features, fixed, rough, levels)
    features = with_expressions(features, domain, (place.part for place, _ in quantity.inner))
    rules = [(inner_rule(p, domain, features, rough, levels), way) for p, way in quantity.inner]
    arrays = [
        (rule.points, rule.weights, way * rule.normals, way * rule.gaps)
        for rule, way in rules
        if rule.normals is not None and rule.gaps is not None
    ]
    points, weights, normals, gaps = map(torch.cat, zip(*arrays, strict=True))
    return Rule(points, weights, normals, gaps=gaps)
