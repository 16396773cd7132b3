"""The low moments of the residuals, which count far more than the rest of them.

Plain least squares leaks heat, mass and force: a residual that is tiny everywhere but has one sign
can move a soft mode, such as the bending of a beam, by all its size. Moments need true quadrature,
so they are taken on the Gauss rules of the patchwork's first tree.
"""

from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxFeatures
from pde_core import Domain, Place
from pinn_solver.deep.trend import DEGREE
from pinn_solver.loss.objective import Objective
from pinn_solver.loss.requirements import Sample
from pinn_solver.patchwork.rows.sites import Site, Sites
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.planning.plan import Plan
from scale_correction.gauss_newton import Term

_COUNTS, _FEWEST = (48, 24, 10), 3
"""The Gauss points along an axis of a box, by dimensions, and the fewest that serve."""

_MOST_POINTS = 1500
"""More would cost more than the rest of a step. A region that needs them goes without balances."""

_WALLS = 1 / 30
"""The share of the factor that walls take. They have a large weight already."""

_DEPENDENT = 1e-8
"""On a wall some polynomials coincide. They leave singular values under this share of the first."""


@attrs.frozen(eq=False)
class Balance:
    term: int
    """0 for the equations, and then the number of each requirement in turn."""
    sample: Sample
    tests: Tensor
    """`(moments, n)`. The squares of the moments sum to a part of the residual's mean square."""

    def of(self, objective: Objective, stretch: Tensor, factor: float) -> Term:
        factor = max(_WALLS * factor, 1.0) if self.term else factor
        sample = {key: value.to(stretch) for key, value in self.sample.items()}
        term = objective.term(self.term, sample, stretch)
        return attrs.evolve(term, tests=factor * self.tests.to(stretch))


def find_balances(plan: Plan, places: Sequence[Place | None]) -> list[Balance]:
    """Of a steady problem's equations, and of its requirements, which hold at `places`."""
    problem, domain = plan.problem, plan.problem.domain
    dimensions = len(domain.space)
    # With measurements, balances would let their noise bend the equations.
    if domain.timed or domain.parameters or problem.data or dimensions > len(_COUNTS):
        return []
    tree = Seeds(problem, plan.features, plan.scales.variables, domain.space).first(1, 0.5)
    count = min(_COUNTS[dimensions - 1], int((_MOST_POINTS / len(tree)) ** (1 / dimensions)))
    if count < _FEWEST:
        return []
    sites = Sites(domain, tree, [place for place in places if place], count)
    rules = [sites.inside, *(sites.walls[place] if place else [] for place in places)]
    return [_balance(domain, term, rule) for term, rule in enumerate(rules) if rule]


def _balance(domain: Domain, term: int, rule: Sequence[Site]) -> Balance:
    def joined(name: str) -> Tensor:
        parts = [getattr(site, name)[site.weights > 0] for site in rule]
        return torch.from_numpy(np.concatenate(parts))

    sample = {name: joined(name) for name in (("points", "normals") if term else ("points",))}
    points, weights = sample["points"], joined("weights")
    low, high = points.new_tensor([*domain.bounds.values()]).T
    polynomials = BoxFeatures(len(low), DEGREE, 0.0)(2 * (points - low) / (high - low) - 1)
    roots = (weights / weights.sum()).sqrt()[:, None]
    basis, sizes, _ = torch.linalg.svd(polynomials * roots, full_matrices=False)
    return Balance(term, sample, (basis[:, sizes > _DEPENDENT * sizes[0]] * roots).T)
