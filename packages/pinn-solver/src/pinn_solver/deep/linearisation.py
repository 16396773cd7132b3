"""A trained network's problem, linearised on points that it has not seen."""

import copy
import functools
import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor, nn

from pde_core import Diverged, Stream
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.loss.formulation import Formulation
from pinn_solver.loss.requirements import Sample
from scale_correction.flat import Flat
from scale_correction.gauss_newton import Damped, linearize, residuals

MOST_WEIGHTS = 2000  # that may move. The factorisation then takes about a second.
_ROWS_PER_WEIGHT, _FEWEST_POINTS = 2, 1024
_MOST_HELD = 3  # times as many weights get rows as may move
FLAT = 1e-3  # a field's spread over its size
_LEAST_CLUSTER = 0.5  # errors hide at walls, also where training took even points
_DAMPING = 1e-3  # over the loss: a hundredth of what training keeps
_NUDGE = 1e-5  # the length of a central difference, where round-off and curvature are both 1e-10


class Linearisation:
    """The uncorrected `residual` `(m,)`, and `solve`, its Jacobian's damped inverse."""

    def __init__(self, formulation: Formulation, ansatz: Ansatz) -> None:
        self.formulation, self.ansatz, problem = formulation, ansatz, formulation.problem
        self.objective = formulation.objective(copy.deepcopy(ansatz), torch.float64, False)
        self.weights = self.objective.flat.vector
        self.columns = _columns(len(self.weights), len(problem.unknowns)).to(self.weights.device)
        self.stream = Stream(formulation.plan.training.seed).child("verdict")
        cluster = max(formulation.sampler.cluster, _LEAST_CLUSTER)
        crowding = formulation.plan.crowding(formulation.window)
        self.sampler = attrs.evolve(
            formulation.sampler, cluster=cluster, lattice=0, imported=None, crowding=crowding
        )
        # Where weights are held, more of the residual stays, as noise for more rows to average out.
        # A march has many windows, and cannot afford them.
        counted = min(len(self.weights), MOST_WEIGHTS * (1 if problem.domain.timed else _MOST_HELD))
        count = math.ceil(_ROWS_PER_WEIGHT * counted / len(problem.equations))
        self.interior = self.sampler.interior(max(count, _FEWEST_POINTS), self.stream)
        self.batch = self._batch(formulation)
        self.terms = self.objective.terms(self.batch, self.weights.new_ones(()))
        balances = formulation.balance_terms(self.objective, self.weights.new_ones(()))
        with torch.no_grad():
            self.residual, jacobian = linearize(self.terms + balances, self.weights, self.columns)
        self.solve = self.factorised(jacobian)

    def factorised(self, jacobian: Tensor) -> Damped:
        solve, loss = Damped(jacobian), float(self.residual @ self.residual)
        if not math.isfinite(loss + solve.trace):
            raise Diverged("the residual is not finite everywhere in the domain")
        solve.factor(_DAMPING * loss)
        return solve

    @functools.cached_property
    def plain(self) -> "Linearisation":
        """Without the rows of the balances, which come last."""
        if not self.formulation.balance:
            return self
        plain = copy.copy(self)
        plain.residual = torch.cat(self.blocks(self.residual))
        plain.solve = plain.factorised(self.solve.jacobian[: len(plain.residual)])
        return plain

    def probing(self, untrained: nn.Module) -> "Linearisation":
        """One in which every field can move freely: this one, unless a field is flat."""
        if self.formulation.problem.domain.timed or not self.flat_fields().any():
            return self
        return Linearisation(self.formulation, _enriched(self.ansatz, untrained))

    def flat_fields(self) -> Tensor:
        spreads: Tensor = self.ansatz(self.interior).std(0)
        return spreads < FLAT * self.ansatz.sizes

    def blocks(self, rows: Tensor) -> tuple[Tensor, ...]:
        """`rows` `(m,)` by term: the equations', and then each requirement's."""
        widths = [len(r.expressions) for r in self.formulation.requirements]
        sizes = zip(self.terms, [self.objective.equations.count, *widths], strict=True)
        counts = [len(term) * width for term, width in sizes]
        return torch.split(rows[: sum(counts)], counts)

    @torch.no_grad()
    def handed_on(self, earlier: Ansatz) -> Tensor:
        """How the residual would change if the window before had been `earlier`."""
        batch = self._batch(attrs.evolve(self.formulation, earlier=earlier))
        terms = self.objective.terms(batch, self.weights.new_ones(()))
        return residuals(terms, self.weights) - self.residual

    def of_all_weights(self, step: Tensor) -> Tensor:
        """A `step` of the columns, with zeros for the weights that may not move."""
        return torch.zeros_like(self.weights).index_add(0, self.columns, step).cpu()

    def _batch(self, formulation: Formulation) -> list[Sample]:
        batch = formulation.batch(self.interior, self.stream)
        return [{key: value.to(self.weights) for key, value in each.items()} for each in batch]


def _columns(count: int, unknowns: int) -> Tensor:
    """The weights that may move: all, or the unknowns and an even spread of a large network's."""
    spread = torch.linspace(unknowns, count - 1, min(count - unknowns, MOST_WEIGHTS)).round()
    return torch.cat([torch.arange(unknowns), spread.long()])


class _Sum(nn.Module):
    def __init__(self, networks: Sequence[nn.Module], factors: Sequence[float]) -> None:
        super().__init__()
        self.networks, self.factors = nn.ModuleList(networks), factors

    def forward(self, inputs: Tensor) -> Tensor:
        first, *rest = (each(inputs) * k for each, k in zip(self.networks, self.factors))
        outputs: Tensor = sum(rest, first)
        return outputs


def moved(ansatz: Ansatz, step: Tensor) -> Ansatz:
    """`ansatz` after a `step` of its weights, to first order.

    The steps that cancel a tiny residual are long, and the network's curvature would swamp them.
    """
    reach = max(float(step.norm()) / _NUDGE, 1.0)
    whole, ahead, behind = copies = [copy.deepcopy(ansatz) for _ in range(3)]
    for each, share in zip(copies, (1, 1 / reach, -1 / reach), strict=True):
        Flat(each).vector.add_(share * step)
    whole.network = _Sum([ahead.network, behind.network], [(1 + reach) / 2, (1 - reach) / 2])
    return whole.requires_grad_(False)


def _enriched(ansatz: Ansatz, untrained: nn.Module) -> Ansatz:
    """The same fields, whose moves are those of an `untrained` network.

    A network makes a constant by muting its last layer, and then the others can move nothing.
    """
    same = copy.deepcopy(ansatz)
    state, origin = (copy.deepcopy(n).requires_grad_(False) for n in (ansatz.network, untrained))
    same.network = _Sum([state, untrained, origin], [1, 1, -1])
    return same
