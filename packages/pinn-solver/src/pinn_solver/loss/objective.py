"""The weighted residuals of one time window, as functions of a vector of weights."""

import itertools
from collections.abc import Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor, nn

from pde_core import Formulas, Problem, located_values
from pde_core.derivatives import Partials, Pointwise
from pde_core.symbols import laplacian, partial, partials
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.loss.requirements import Sample
from scale_correction.correction import correction, diagnostics, memory
from scale_correction.flat import Flat
from scale_correction.gauss_newton import Term

Variables = Mapping[sympy.Symbol, Tensor]


class Rows(nn.Module):
    """Expressions at the points of a sample, less their values at its twins, less its targets."""

    constants: Tensor
    factors: Tensor

    def __init__(
        self, problem: Problem, expressions: Sequence[sympy.Expr], factors: Sequence[float]
    ) -> None:
        super().__init__()
        self.coordinates = problem.coordinates
        self.formulas = Formulas(expressions)
        self.partials = Partials(problem.coordinates, problem.fields, partials(*expressions))
        self.register_buffer(
            "constants", torch.tensor(self.formulas.constants, dtype=torch.float64)
        )
        self.register_buffer("factors", torch.tensor(factors, dtype=torch.float64))

    def forward(
        self, function: Pointwise, variables: Variables, sample: Mapping[str, Tensor]
    ) -> Tensor:
        """`(n, expressions)`, each column times its factor."""

        def at(points: Tensor) -> Tensor:
            values = located_values(self.coordinates, points, sample.get("normals"))
            values |= {**variables, **self.partials(function, points)}
            return torch.stack(self.formulas(values, self.constants), 1)

        rows = at(sample["points"])
        if "twins" in sample:
            rows = rows - at(sample["twins"])
        return (rows - sample["targets"] if "targets" in sample else rows) * self.factors


@attrs.frozen
class Relaxation:
    """An equation's M(f) = inertia · field − smoothing · Δ field."""

    field: str
    inertia: float
    smoothing: float


class Equations(nn.Module):
    """The residuals r and the terms M of the correction, from one pass through the network."""

    inertia: Tensor
    smoothing: Tensor

    def __init__(
        self,
        problem: Problem,
        residuals: Sequence[sympy.Expr],
        factors: Sequence[float],
        relaxations: Sequence[Relaxation],
        fades: Sequence[sympy.Expr],
    ) -> None:
        super().__init__()
        self.count = len(residuals)
        remembered = [partial(r.field) for r in relaxations]
        remembered += [laplacian(r.field) if r.smoothing else sympy.S.Zero for r in relaxations]
        terms = zip(itertools.cycle(fades), (*residuals, *remembered))
        faded = [fade * term for fade, term in terms]
        self.both = Rows(problem, faded, [*factors] * (3 if relaxations else 1))
        self.remembered = (
            Rows(problem, faded[self.count :], [*factors] * 2) if relaxations else None
        )
        table = torch.tensor([(r.inertia, r.smoothing) for r in relaxations], dtype=torch.float64)
        for name, column in zip(("inertia", "smoothing"), table.reshape(-1, 2).T, strict=True):
            self.register_buffer(name, column.clone())

    def forward(
        self, function: Pointwise, variables: Variables, points: Tensor, stretch: Tensor
    ) -> tuple[Tensor, Tensor]:
        """r and M, each `(n, equations)`."""
        residual, *rest = self.both(function, variables, {"points": points}).split(self.count, 1)
        return residual, self._memory(stretch, *rest) if rest else torch.zeros_like(residual)

    def memory(self, function: Pointwise, points: Tensor, stretch: Tensor) -> Tensor:
        """M alone, which needs fewer derivatives."""
        if self.remembered is None:
            return points.new_zeros(len(points), self.count)
        parts = self.remembered(function, {}, {"points": points}).split(self.count, 1)
        return self._memory(stretch, *parts)

    def _memory(self, stretch: Tensor, value: Tensor, laplacian: Tensor) -> Tensor:
        return memory(value, laplacian, self.inertia, self.smoothing) / stretch


class Objective(nn.Module):
    """A batch is a sample of the interior, then one for each of `conditions`.

    The loss sums the mean squares of the columns of the corrected equations and the conditions.
    """

    def __init__(
        self,
        ansatz: Ansatz,
        equations: Equations,
        conditions: Sequence[Rows],
        dtype: torch.dtype,
        device: str,
    ) -> None:
        super().__init__()
        self.ansatz, self.equations, self.conditions = ansatz, equations, nn.ModuleList(conditions)
        self.to(device, dtype)
        self.flat = Flat(ansatz)

    def at(self, weights: Tensor) -> tuple[Pointwise, Variables]:
        unknowns = None if self.ansatz.unknowns is None else self.flat.split(weights)["unknowns"]
        return self.flat.at(weights), self.ansatz.variables(unknowns)

    def forward(
        self,
        weights: Tensor,
        previous: Tensor,
        batch: Sequence[Sample],
        stretch: Tensor,
        shares: Sequence[float],
    ) -> dict[str, Tensor]:
        """The loss, in which each sample counts by its share, and the three diagnostics."""
        model = self.at(weights)
        residual, term = self.inside(model, previous, batch[0]["points"], stretch)
        blocks = [rows(*model, s) for rows, s in zip(self.conditions, batch[1:], strict=True)]
        parts = zip((residual + term, *blocks), shares, strict=True)
        loss = torch.stack([rows.square().sum() / (len(rows) / share) for rows, share in parts])
        return {"loss": loss.sum(), **diagnostics(residual, term)}

    def inside(
        self, model: tuple[Pointwise, Variables], previous: Tensor, points: Tensor, stretch: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual and its correction, both `(n, equations)`."""
        residual, current = self.equations(*model, points, stretch)
        before = self.equations.memory(self.flat.at(previous), points, stretch)
        return residual, correction(current, before)

    @torch.no_grad()
    def misfit(self, points: Tensor) -> Tensor:
        """The size `(n,)` of the equations' uncorrected residual at `points` `(n, d)`."""
        weights = self.flat.vector
        model, stretch = self.at(weights), weights.new_ones(())
        chunks = points.to(weights).split(1024)
        return torch.cat([self.equations(*model, c, stretch)[0].norm(dim=1) for c in chunks])

    def residuals(self, function: Pointwise, batch: Sequence[Sample]) -> Tensor:
        """The uncorrected rows `(m,)` of `terms`, for any `function` in the network's place."""
        model, points = (function, self.at(self.flat.vector)[1]), batch[0]["points"]
        blocks = [self.equations(*model, points, points.new_ones(()))[0]]
        blocks += [rows(*model, s) for rows, s in zip(self.conditions, batch[1:], strict=True)]
        return torch.cat([block.flatten() / len(block) ** 0.5 for block in blocks])

    def terms(self, batch: Sequence[Sample], stretch: Tensor) -> list[Term]:
        """The next iterate's loss as least squares. Its previous iterate is the current one."""
        return [self.term(number, sample, stretch) for number, sample in enumerate(batch)]

    def term(self, number: int, sample: Sample, stretch: Tensor) -> Term:
        """That of the equations for `number` 0, and then of each condition in turn."""

        def corrected(weights: Tensor, sample: Mapping[str, Tensor]) -> Tensor:
            residual, current = self.equations(*self.at(weights), sample["points"], stretch)
            return torch.add(residual, correction(current, sample["previous"]))

        def condition(weights: Tensor, sample: Mapping[str, Tensor]) -> Tensor:
            result: Tensor = self.conditions[number - 1](*self.at(weights), sample)
            return result

        if number:
            return Term(condition, sample)
        with torch.no_grad():
            previous = self.equations.memory(self.ansatz, sample["points"], stretch)
        return Term(corrected, {"points": sample["points"], "previous": previous})
