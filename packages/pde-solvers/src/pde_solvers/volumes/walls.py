"""Conditions on the sides of a box: Dirichlet, Neumann, Robin, or any g(u, ∂u/∂n) = 0."""

import functools
from collections.abc import Callable, Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Partial, Place, Problem, Stream, normal, partial, partials
from pde_core.analysis.blurring import blurred
from pde_core.analysis.fronts import thresholds
from pde_core.analysis.given import on_piece
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Evaluation, Pointwise
from pde_solvers.stepping import Options, Unfit
from pde_solvers.volumes.phases import Between, Phases

Side = tuple[int, int]
"""The number of an axis, and −1 or 1 for its lower or upper end."""

_Values = Mapping[sympy.Symbol, Tensor]

_NEWTON_STEPS, _NEWTON_STEPS_FROM_AFAR = 8, 200
"""For a nonlinear condition: from the cell beside the wall, and from 1 in any units."""
_SAMPLES_PER_FACE = 128


@attrs.frozen(eq=False)
class Rule:
    """One condition on one side, as an equation for the value of one channel there."""

    text: str
    place: Place
    residual: sympy.Expr
    value: Partial
    slope: Partial
    others: tuple[Partial, ...]
    """The other channels whose values at the wall it reads."""
    linear: bool
    terms: Pointwise
    """The residual, and its derivatives with respect to `value` and `slope`."""
    conserving: bool
    """Whether a face that its place cuts obeys it in proportion."""
    phases: Phases | None
    """Of a nonlinear condition beside a front, which then agrees with the flux through the wall."""


def side_name(space: Sequence[str], side: Side) -> str:
    return f"{space[side[0]]}_{'min' if side[1] < 0 else 'max'}"


def read_rules(
    problem: Problem,
    channels: Sequence[str],
    rewritten: Callable[[sympy.Expr], sympy.Expr],
    conserving: bool = False,
    fronts: Mapping[str, float] | None = None,
) -> dict[Side, list[Rule]]:
    space = problem.domain.space
    rules: dict[Side, list[Rule]] = {
        (index, sign): []
        for index, axis in enumerate(space)
        for sign in (-1, 1)
        if axis not in problem.domain.periodic
    }
    names = {side_name(space, side): side for side in rules}
    # A condition on several fields goes to one that no simpler condition has claimed.
    for condition in sorted(problem.conditions, key=lambda each: len(partials(each.residual))):
        for piece in condition.place.pieces:
            if piece not in names:
                raise Unfit(f"'{condition.text}' holds on {piece}, which is no side of the box")
            index, sign = names[piece]
            outwards = dict.fromkeys(map(normal, space), sympy.S.Zero)
            outwards[normal(space[index])] = sympy.Integer(sign)
            residual = rewritten(condition.residual.xreplace(outwards))
            if conserving:
                residual = blurred(on_piece(residual, problem.domain, piece))
            taken = [r.value.field for r in rules[index, sign] if r.place is condition.place]
            rule = _rule(condition.text, condition.place, residual, space[index], taken, conserving)
            if rule is None or not {s.field for s in partials(residual)} <= set(channels):
                raise Unfit(
                    f"'{condition.text}' on {problem.domain.pieces_text(piece)} is not one"
                    " condition on one field and its normal derivative"
                )
            phased = conserving and (fronts or thresholds(rule.residual, rule.value))
            if phased and not (rule.linear or residual.diff(rule.slope).has(rule.slope)):
                size = fronts[rule.value.field] if fronts else 0
                rule = attrs.evolve(rule, phases=Phases(residual, rule.slope, size))
            rules[index, sign].append(rule)
    return rules


def _rule(
    text: str, place: Place, residual: sympy.Expr, axis: str, taken: Sequence[str], conserving: bool
) -> Rule | None:
    symbols = partials(residual)
    steep = [symbol for symbol in symbols if symbol.axes]
    owners = sorted((symbol.field for symbol in steep or symbols), key=taken.__contains__)
    if not owners or steep not in ([], [partial(owners[0], axis)]):
        return None
    value, slope = partial(owners[0]), partial(owners[0], axis)
    if conserving and steep and residual.xreplace({slope: sympy.S.Zero}) == 0:
        residual = slope if residual.diff(slope).has(value) else residual  # K(u) uₙ = 0
        symbols = partials(residual)
    derivatives = [residual.diff(value), residual.diff(slope)]
    others = tuple(symbol for symbol in symbols if symbol.field != value.field)
    linear = not any(each.has(value, slope) for each in derivatives)
    terms = Pointwise([residual, *derivatives])
    return Rule(text, place, residual, value, slope, others, linear, terms, conserving, None)


class Wall:
    """The rules of one side, on one grid. Its tensors are one cell thick.

    `depth` is how far from it the values lie that it is given.
    """

    def __init__(
        self, side: Side, rules: Sequence[Rule], grid: Grid, options: Options, depth: float | Tensor
    ) -> None:
        index, self.sign = side
        self.reach = self.sign / depth
        """From a difference between the wall and those values, to the slope."""
        self._fixed: dict[Rule, tuple[Tensor, Tensor]] = {}
        self._between: dict[Rule, Between] = {}
        positions = grid.centres
        positions[index] = grid.axes[index].faces[[0 if self.sign < 0 else -1]]
        widths = [axis.widths for axis in grid.axes]
        widths[index] = torch.zeros(1, dtype=torch.float64)
        self.shape = tuple(map(len, positions))
        points = torch.stack(torch.meshgrid(*positions, indexing="ij"), -1).flatten(0, -2)
        name = side_name([axis.name for axis in grid.axes], side)
        self._bound: dict[str, list[tuple[Rule, Tensor, Evaluation]]] = {}
        self.covered: dict[str, Tensor] = {}
        """For each channel with a rule, where one holds."""
        for rule in rules:
            mask = rule.place.holds(name, points).reshape(self.shape)
            before = self.covered.get(rule.value.field, torch.zeros_like(mask))
            if (before & mask).any():
                where = rule.place.domain.pieces_text(name)
                raise Unfit(f"{rule.value.field} has two conditions on {where}")
            self.covered[rule.value.field] = before | mask
            terms = rule.terms.on(grid, positions, options, widths)
            if rule.linear and not (rule.others or rule.terms.timed):
                zero = torch.zeros((), dtype=options.dtype, device=options.device)
                offset, by_value, by_slope = terms({rule.value: zero, rule.slope: zero}, 0.0)
                whole = by_value + by_slope * self.reach
                self._fixed[rule] = -offset / whole, by_slope * self.reach / whole
            if rule.phases:
                self._between[rule] = rule.phases.on(grid, positions, options, self.reach)
            share = mask.double()
            if rule.conserving and len(positions) == 3 and rule.place.masks[name]:
                share = self._share(rule.place, name, points, widths)
            self._bound.setdefault(rule.value.field, []).append(
                (rule, share.to(options.device, options.dtype), terms)
            )
        self.whole = {field for field, mask in self.covered.items() if mask.all()}

    def _share(self, place: Place, name: str, centres: Tensor, widths: list[Tensor]) -> Tensor:
        """How much of each face `place` holds. Only a curved outline cuts any."""
        sizes = torch.stack(torch.meshgrid(*widths, indexing="ij"), -1).flatten(0, -2)
        offsets = Stream(0).unit(_SAMPLES_PER_FACE, len(widths)) - 0.5
        held = sum(place.holds(name, centres + offset * sizes).double() for offset in offsets)
        return torch.as_tensor(held).reshape(self.shape) / _SAMPLES_PER_FACE

    def value(
        self,
        field: str,
        inner: Tensor,
        free: Callable[[str], Tensor],
        time: float | Tensor,
    ) -> Tensor:
        """The value at the wall, given the value `inner` at its depth.

        `free` extrapolates any channel to the wall. That stands where no condition holds.
        """
        rest, changes = None if field in self.whole else free(field), []
        for rule, share, terms in self._bound.get(field, ()):
            if rule in self._fixed:
                wall = torch.addcmul(*self._fixed[rule], inner)
            else:
                given: _Values = {symbol: free(symbol.field) for symbol in rule.others}
                wall = self._solved(rule, terms, given, inner, time)
            if rest is None:
                rest = wall
            else:
                changes.append(torch.where(share > 0, share * (wall - rest), 0))
        assert rest is not None
        return sum(changes, rest)

    def _solved(
        self, rule: Rule, terms: Evaluation, given: _Values, inner: Tensor, time: float | Tensor
    ) -> Tensor:
        def phased(trials: Tensor) -> Tensor:
            parts = self._between[rule](inner, trials, given, time)
            return parts.after + parts.diffused

        if rule.phases:
            return rule.phases.root(phased, inner)
        wall = inner
        for _ in range(1 if rule.linear else _NEWTON_STEPS):
            trial = {**given, rule.value: wall, rule.slope: (wall - inner) * self.reach}
            residual, by_value, by_slope = terms(trial, time)
            wall = wall - residual / (by_value + by_slope * self.reach)
        return wall

    def prescribed(self, field: str) -> Tensor:
        """The faces on which a condition gives the field's value outright."""
        rules = self._bound.get(field, ())
        masks = (share > 0 for rule, share, _ in rules if not rule.residual.has(rule.slope))
        return functools.reduce(torch.logical_or, masks, torch.zeros(self.shape, dtype=torch.bool))

    def levels(self, field: str, time: float) -> list[Tensor]:
        """The uniform values of a field that would satisfy its conditions here: first guesses."""
        levels = []
        for rule, share, terms in self._bound.get(field, ()):
            if rule.residual.has(rule.value) and not rule.others:
                wall = torch.ones(self.shape, dtype=torch.float64)
                for _ in range(1 if rule.linear else _NEWTON_STEPS_FROM_AFAR):
                    residual, slope, _ = terms({rule.value: wall, rule.slope: 0 * wall}, time)
                    wall = wall - residual / slope
                levels.append(wall[(share > 0) & wall.isfinite()])
        return levels
