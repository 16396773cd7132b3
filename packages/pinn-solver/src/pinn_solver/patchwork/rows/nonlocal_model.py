"""The model of a problem with integrals or constraints, whose rows may touch every box.

The sparse rows take the integrals as given values. How those follow the weights is a dense part
of the Jacobian, which automatic differentiation applies and nothing stores.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, BoxTree, Patchwork
from pde_core.analysis.sketches import held_along
from pde_core.formulas import Formulas
from pde_core.geometry.arrays import gauss
from pde_core.language.integrals import SKETCH
from pinn_solver.deep.solution import gauge_point
from pinn_solver.patchwork.inverse.held_model import HeldModel
from pinn_solver.patchwork.rows.groups import Reader, Slopes
from pinn_solver.patchwork.rows.integrals import Integrals
from pinn_solver.patchwork.rows.model import Model
from pinn_solver.patchwork.rows.relations import Relations, System
from pinn_solver.patchwork.rows.sampled import Sampled
from pinn_solver.patchwork.rows.sites import Site
from scale_correction import CoupledJacobian, Rows, SparseJacobian

_CONSTRAINT = 30.0
"""The weight of a constraint, in units of the fields: between that of a wall and of a balance."""

_HOLD, _DAMPING = 1e-3, 1e-7
"""The guide's hold on every weight, for the changes that only an integral would notice; and that of
a step, for those that nothing would, which the search for a free mode must still find."""

_KERNEL_GROWTH = 4
"""A kernel's numbers count so many times, since they grow as the square of the boxes."""

_NUDGE = 1e-6
"""The share of a stand-in that shows its slopes."""

Values = Mapping[Sampled, Mapping[sympy.Symbol, Tensor]]


def make_model(
    system: System, tree: BoxTree, features: BoxFeatures, units: Tensor, continues: bool = False
) -> Model:
    """The one that the problem needs."""
    problem, kind = system.problem, Model
    if problem.unknown_fields:
        kind = HeldModel
    elif problem.integrals or problem.constraints:
        kind = NonlocalModel
    return kind(system, tree, features, units, continues)


class _Constraint:
    def __init__(self, sampled: Sampled) -> None:
        self.sampled, self.scale = sampled, 1.0

    def rows(self, read: Reader) -> Tensor:
        return (read(self.sampled)[:, 0] * self.sampled.weights.sqrt()).flatten() * self.scale


class NonlocalModel(Model):
    def __init__(
        self,
        system: System,
        tree: BoxTree,
        features: BoxFeatures,
        units: Tensor,
        continues: bool = False,
    ) -> None:
        super().__init__(system, tree, features, units, continues)
        self._constraints = [self._constraint(c.residual) for c in system.problem.constraints]
        everywhere = [*self._sampled, *(each.sampled for each in self._constraints)]
        self._integrals = Integrals(
            system.problem, self.sites, features, self.network(), everywhere
        )
        self._has_begun = not continues

    def _constraint(self, residual: sympy.Expr) -> _Constraint:
        """At one point, or along the axis on which it varies."""
        problem, tree = self.system.problem, self.sites.tree
        points, weights = tree.lows[:1].copy(), np.ones(1)
        points[0, : len(problem.domain.space)] = gauge_point(problem).numpy()
        for column in map(problem.coordinates.index, held_along(residual)):
            cuts = np.unique([tree.low[:, column], tree.high[:, column]])
            along, weights = gauss(cuts, self.features.degree + 1)
            points = points.repeat(len(along), 0)
            points[:, column] = along
        boxes = self.network().boxes(torch.from_numpy(points)).numpy()
        site = Site(boxes, points[:, None], weights[:, None] / weights.sum())
        return _Constraint(self._at(Relations(problem, [residual]), site))

    def begin(self, start: float, before: Patchwork | None) -> None:
        super().begin(start, before)
        for constraint in self._constraints:
            constraint.sampled.delay(start)
        self._integrals.begin(start)
        # The kernels have moved on, so no Jacobian serves two windows.
        self.jacobian, self._has_begun = None, True

    def remember(self, windows: Sequence[Patchwork], seams: Sequence[float]) -> None:
        self._integrals.remember(windows, seams)

    def _numbers(self, rate: float = 0.0) -> dict[sympy.Symbol, float]:
        return super()._numbers(rate) | {SKETCH: 0.0}

    def reader(
        self, weights: Tensor, formulas: Callable[[Relations], Formulas], rate: float = 0.0
    ) -> Reader:
        numbers = self._numbers(rate)
        return self._reader(weights, formulas, numbers, self._integrals(weights, numbers))

    def _reader(
        self,
        weights: Tensor,
        formulas: Callable[[Relations], Formulas],
        numbers: Mapping[sympy.Symbol, float],
        integrals: Values,
    ) -> Reader:
        given = {symbol: weights.new_tensor(value) for symbol, value in numbers.items()}
        return lambda s: s.evaluate(
            formulas(s.relations), weights.view(self.shape), {**given, **integrals.get(s, {})}
        )

    def rows(self, read: Reader) -> Tensor:
        return torch.cat([super().rows(read), *(each.rows(read) for each in self._constraints)])

    def linearise(self, weights: Tensor, rate: float = 0.0) -> SparseJacobian:
        self._state = weights, self._numbers(rate)
        sparse = super().linearise(weights, rate)
        if not self._has_begun:  # it has no residual yet
            return sparse
        extent = self.sites.tree.highs[0] - self.sites.tree.lows[0]
        shares = weights.new_tensor(((self.sites.high - self.sites.low) / extent).prod(1))
        sizes = shares.sqrt()[:, None] / self.units.repeat_interleave(self.shape[2])
        held = Rows(torch.arange(len(shares), device=self.device), (_HOLD * sizes).diag_embed())
        guide = SparseJacobian(sparse.positions, [*sparse.rows, held], sparse.links)
        for constraint in self._constraints:
            constraint.scale = _CONSTRAINT / self._size(constraint.sampled, weights)
        self.jacobian = self._coupled(sparse, guide, _DAMPING * sizes, weights)
        return self.jacobian

    def _weigh(self, slopes: Slopes) -> None:
        """An integral counts among a row's terms as its stand-in would."""
        weights, numbers = self._state
        integrals = self._integrals(weights, numbers)
        nudged = self._reader(weights, lambda r: r.slopes, numbers | {SKETCH: _NUDGE}, integrals)
        reach = {s: (nudged(s) - slopes[s]).abs() / _NUDGE for s in slopes if s in integrals}
        super()._weigh({s: own.abs() + reach.get(s, 0.0) for s, own in slopes.items()})

    @torch.enable_grad()
    def _size(self, sampled: Sampled, weights: Tensor) -> float:
        """How much a constraint changes when the fields change by their units."""
        probe = weights.view(self.shape).clone()
        probe[..., 0] += self.units
        found = self.reader(probe.requires_grad_(), lambda r: r.values)(sampled)
        if not found.requires_grad:
            return max(map(abs, self.unknowns), default=0.0) or 1.0
        slopes = torch.autograd.grad((found[:, 0] * sampled.weights).sum(), probe)[0]
        return float((slopes * self.units[:, None]).norm(dim=(1, 2)).nansum()) or 1.0

    @torch.enable_grad()
    def _coupled(
        self, sparse: SparseJacobian, guide: SparseJacobian, damping: Tensor, weights: Tensor
    ) -> CoupledJacobian:
        moving, numbers = weights.detach().requires_grad_(), self._numbers()
        integrals = self._integrals(moving, numbers)
        rows = self.rows(self._reader(weights, lambda r: r.values, numbers, integrals))
        if not rows.requires_grad:  # no integral holds a field
            rows = rows + 0 * moving[0, 0]
        # The transpose is linear in its argument, so its own transpose is the product itself.
        dual = torch.zeros_like(rows, requires_grad=True)
        pulled = torch.autograd.grad(rows, moving, dual, create_graph=True)[0]
        return CoupledJacobian(
            sparse.positions,
            sparse.rows,
            sparse.links,
            guide,
            damping,
            lambda step: torch.autograd.grad(pulled, dual, step, retain_graph=True)[0],
            lambda left: torch.autograd.grad(rows, moving, left, retain_graph=True)[0],
            _KERNEL_GROWTH * self._integrals.held,
        )

    def spent(self) -> float:
        sweeps = sum(self.jacobian.solves) if self.jacobian else 0
        return super().spent() + self._integrals.spent(sweeps)
