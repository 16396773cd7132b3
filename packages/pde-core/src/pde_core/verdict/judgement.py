"""The verdict on a run: was all of the problem seen, satisfied, resolved and determined?"""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features, find_features
from pde_core.analysis.flaws import flaws
from pde_core.analysis.locating import is_kink
from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.reversal import reversed_in_time, runs_backwards
from pde_core.running import Assessment, Companion, Solution, variables_of
from pde_core.runtime.mirrors import mirrored, mirrored_assessment, mirrored_text
from pde_core.statement import Problem
from pde_core.symbols import Partial, Where
from pde_core.verdict.determined import contradictions, missing_conditions
from pde_core.verdict.digits import with_error
from pde_core.verdict.histories import Histories, histories
from pde_core.verdict.integrals import integrated, unmet_integrals
from pde_core.verdict.kinks import false_kinks
from pde_core.verdict.quantities import LEAST_ERROR, Amount, amounts, measure
from pde_core.verdict.satisfied import Audit
from pde_core.verdict.shown import shown_errors
from pde_core.verdict.singularities import infinite_quantities
from pde_core.verdict.specks import specks
from pde_core.verdict.table_ranges import beyond_tables

_CONDITION_SLACK, _BALANCE_SLACK = 5, 2
"""Slopes are less accurate than fields, so these checks allow some multiples of the tolerance."""

_JUMP_SLACK = 20
"""A smooth function rings beside a jump in a condition, though it weighs the jump rightly."""

_STRICTEST = 2e-3
"""The least tolerance for those checks, which their quadrature can still tell."""


@attrs.frozen
class Verdict:
    trusted: bool
    reasons: tuple[str, ...]
    estimated_error: float | None
    quantities: Mapping[str, float]
    quantity_errors: Mapping[str, float | None]
    """Absolute, and None where a quantity does not converge."""
    imbalances: Mapping[str, float]
    """By equation: the net of its balance over the gross."""
    shown_errors: Mapping[str, float] = attrs.field(factory=dict)
    """Relative, for each definition in `show`."""
    histories: Histories | None = None


def judge(problem: Problem, solution: Solution, assessment: Assessment) -> Verdict:
    """`trusted` is a promise about the fields, all that is shown, and every quantity."""
    if runs_backwards(problem):
        forwards = reversed_in_time(problem), mirrored(solution), mirrored_assessment(assessment)
        return _mirrored(judge(*forwards))
    features = find_features(problem, variables_of(solution))
    solution = integrated(problem, solution, problem.residuals)
    estimate, tolerance = assessment.estimated_error, problem.tolerance
    if estimate is None or not math.isfinite(estimate):
        estimate, headline = None, "There is no estimate of the error."
    else:
        side = "under" if estimate < tolerance else "over"
        headline = f"The estimated error, {estimate:.2g}, is {side} the tolerance, {tolerance:g}."
    doubts = [
        *flaws(problem),
        *false_kinks(problem, solution),
        *specks(problem, features),
        *missing_conditions(problem, solution, features),
        *contradictions(problem, solution, features),
        *beyond_tables(problem, solution),
        *assessment.doubts,
    ]
    imbalances, unmet = _audit(problem, solution, features, assessment.restarted)
    try:
        found = amounts(problem, solution)
        errors = _quantity_errors(problem, solution, assessment, found)
        in_time = histories(problem, solution, assessment.companions, features)
    except ProblemError as refusal:
        found, errors, in_time = {}, {}, None
        doubts.append(f"The quantities could not be measured: {refusal}")
    doubts += [*unmet, *(() if estimate is None else _unresolved(found, errors, tolerance))]
    doubts += in_time.doubts if in_time else ()
    shown = shown_errors(problem, solution, assessment.companions, features)
    doubts += _unresolved_shown(shown, tolerance)
    resolved = estimate is not None and estimate < tolerance
    reasons = [*doubts, headline] if resolved else [headline, *doubts]
    return Verdict(
        trusted=resolved and not doubts,
        reasons=(*reasons, *assessment.reasons),
        estimated_error=estimate,
        quantities={name: amount.value for name, amount in found.items()},
        quantity_errors=errors,
        imbalances=imbalances,
        shown_errors=shown,
        histories=in_time,
    )


def _mirrored(verdict: Verdict) -> Verdict:
    """In the user's time, from that of the reversed problem."""
    verdict = attrs.evolve(verdict, reasons=tuple(map(mirrored_text, verdict.reasons)))
    if (found := verdict.histories) is None:
        return verdict
    values, errors = ({n: each[n][::-1] for n in each} for each in (found.values, found.errors))
    found = attrs.evolve(found, times=0.0 - found.times[::-1], values=values, errors=errors)
    return attrs.evolve(verdict, histories=found)


def value_errors(
    problem: Problem,
    expressions: Sequence[sympy.Expr],
    points: Tensor,
    values: Tensor,
    companions: Sequence[Companion],
) -> Tensor:
    """The errors of `values` `(n, len(expressions))` at `points`; NaN with no companion."""
    parts = [
        each.factor * (evaluate(problem, expressions, points, each.solution) - values)
        for each in companions
    ]
    return torch.stack(parts).norm(dim=0) if parts else values * math.nan


@attrs.frozen
class EstimatedErrors:
    """A `Solution` whose fields are the estimated errors of `expressions` of another."""

    problem: Problem
    solution: Solution
    companions: Sequence[Companion]
    expressions: Mapping[str, sympy.Expr]

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        if not (asked := [self.expressions[symbol.field] for symbol in wanted]):
            return {}
        values = evaluate(self.problem, asked, points, self.solution)
        return dict(
            zip(wanted, value_errors(self.problem, asked, points, values, self.companions).T)
        )


def _audit(
    problem: Problem, solution: Solution, features: Features, restarted: bool
) -> tuple[dict[str, float], list[str]]:
    audit, tolerance = Audit(problem, solution, features), max(problem.tolerance, _STRICTEST)
    imbalances, unmet = {}, [*unmet_integrals(problem, solution, tolerance)]
    for condition in problem.conditions:
        if restarted and condition.place.initial:
            continue
        jumps = not all(map(is_kink, condition.residual.atoms(Where)))
        slack = _JUMP_SLACK if jumps else _CONDITION_SLACK
        if not (misfit := audit.misfit(condition)) <= slack * tolerance:
            unmet.append(
                f"The answer misses '{condition.text}' on {condition.place.name}"
                f" by {_share(misfit)}."
            )
    for name, misfit in audit.inner_misfits():
        if not misfit <= _CONDITION_SLACK * tolerance:
            unmet.append(f"The answer misses {name} by {_share(misfit)}.")
    for number, equation in enumerate(problem.equations, 1):
        if (leak := audit.imbalance(equation, _BALANCE_SLACK * tolerance)) is not None:
            imbalances[f"equation {number}"] = leak
            if not leak <= _BALANCE_SLACK * tolerance:
                unmet.append(
                    f"In equation {number}, what enters, is made and is stored is out of balance"
                    f" by {_share(leak)}."
                )
    return imbalances, unmet


def _share(share: float) -> str:
    return f"{share:.1%}" if share < 1 else "100% or more"


def companion_errors(
    problem: Problem, companions: Sequence[Companion], found: Mapping[str, Amount]
) -> dict[str, float]:
    """The error of each quantity, as far as `companions` show it."""
    others = [(each.factor, measure(problem, each.solution)) for each in companions]
    return {
        name: math.hypot(*(factor * (values[name] - amount.value) for factor, values in others))
        for name, amount in found.items()
        if others
    }


def _quantity_errors(
    problem: Problem, solution: Solution, assessment: Assessment, found: Mapping[str, Amount]
) -> dict[str, float | None]:
    """The method's error, and that of the quadrature."""
    if not found:
        return {}
    errors = assessment.quantity_errors
    if errors is None:
        errors = companion_errors(problem, assessment.companions, found)
    rough, totals = amounts(problem, solution, rough=True), dict[str, float | None]()
    for name, amount in found.items():
        own = errors.get(name)
        total = math.nan if own is None else own + abs(rough[name].value - amount.value)
        totals[name] = max(total, LEAST_ERROR * abs(amount.value)) if math.isfinite(total) else None
    return totals | dict.fromkeys(infinite_quantities(problem, solution))


def _unresolved(
    found: Mapping[str, Amount], errors: Mapping[str, float | None], tolerance: float
) -> Iterator[str]:
    for name, amount in found.items():
        if (error := errors[name]) is None:
            yield f"{name} has no error bar: it is not seen to converge, and may be infinite."
        elif not amount.excess(error, tolerance) < 1:
            yield f"{name} = {with_error(amount.value, error)} is not within the tolerance."


def _unresolved_shown(errors: Mapping[str, float], tolerance: float) -> Iterator[str]:
    for name, error in errors.items():
        if not math.isfinite(error):
            yield f"{name}, in `show`, is not a finite number everywhere."
        elif error >= tolerance:
            yield f"The estimated error of {name}, in `show`, is {error:.2g}: over the tolerance."
