"""A problem along a line, read as one or two waves wₜ + c wₓ = source and what sets them off."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import sympy

from pde_core import Problem
from pde_core.analysis.features import with_expressions
from pde_core.analysis.grading import AxisFeatures
from pde_core.analysis.travelling import wave_speeds
from pde_core.geometry.arrays import Floats
from pde_core.language.operators import expanded
from pde_core.symbols import Partial, coordinate, partial, partials
from pde_solvers.evolution import Evolution
from pde_solvers.stepping import Unfit
from pde_solvers.volumes.walls import Rule, Side

_ZERO = sympy.S.Zero


@attrs.frozen
class Given:
    """A function of one coordinate: `plain`, and the integral of `growth` from that one's start."""

    axis: str
    plain: sympy.Expr
    growth: sympy.Expr = _ZERO


@attrs.frozen
class Inflow:
    """A wave enters as `given`, plus `echo` times the other one, which leaves there."""

    given: Given
    echo: float
    joins_start: bool = False
    """Whether a constant is added, so that it begins with the start's value at that wall."""


@attrs.frozen(eq=False)
class Waves:
    fields: tuple[str, ...]
    speeds: tuple[float, ...]
    mixing: Floats
    """`(fields, waves)`: the fields are this times the waves."""
    starts: Sequence[Given]
    inflows: Sequence[Inflow]
    """None on a ring."""
    source: sympy.Expr
    """Of a single wave, which is the field itself."""


def read_waves(
    problem: Problem, evolution: Evolution, rules: Mapping[Side, Sequence[Rule]]
) -> Waves:
    speeds, fields = wave_speeds(problem), problem.fields
    if not speeds or evolution.defined or problem.domain.axisymmetric:
        raise Unfit("it is not one or two waves of constant speed")
    rates = sympy.Matrix([expanded(rate) for rate in evolution.rates])
    steep = [symbol for symbol in partials(*rates) if symbol.axes]
    source = rates[-1].xreplace(dict.fromkeys(steep, _ZERO))
    if len(speeds) > len(fields):  # d'Alembert's
        mixing, (shape, speed) = np.ones((1, 2)), evolution.starts
        starts = [Given("x", shape / 2, -speed / (2 * each)) for each in speeds]
        coupled = source != 0 or [symbol.axes for symbol in steep] != ["xx"]
    else:
        slopes = np.array(rates.jacobian([partial(field, "x") for field in fields]), float)
        roots, vectors = np.linalg.eig(slopes)
        mixing = vectors[:, roots.argsort()]
        unmixed = sympy.Matrix(np.linalg.inv(mixing)) * sympy.Matrix(evolution.starts)
        starts = [Given("x", each) for each in unmixed]
        coupled = len(speeds) > 1 and any(rates.xreplace(dict.fromkeys(steep, _ZERO)))
    if coupled or _has_features(problem, source):
        raise Unfit("its waves change each other, or meet a narrow source")
    inflows = [
        _inflow(rules[0, -1 if speed > 0 else 1], fields, mixing, number, speed)
        for number, speed in enumerate(speeds)
        if rules
    ]
    if rules and len(speeds) == 1 and rules[0, 1 if speeds[0] > 0 else -1]:
        _require_open(rules[0, 1 if speeds[0] > 0 else -1][0])
    return Waves(fields, speeds, mixing, starts, inflows, source)


def _inflow(
    rules: Sequence[Rule], fields: Sequence[str], mixing: Floats, wave: int, speed: float
) -> Inflow:
    if len(rules) != 1:
        raise Unfit("a wave enters at a wall that has no condition, or two")
    domain, residual = rules[0].place.domain, rules[0].residual
    residual = residual.subs(coordinate("x"), domain.bounds["x"][speed < 0])
    symbols = partials(residual)
    given = -residual.xreplace(dict.fromkeys(symbols, _ZERO))
    if not rules[0].place.whole or any(residual.diff(each).free_symbols for each in symbols):
        raise Unfit("a wall changes its law")
    if symbols == [partial(fields[0], "x")] and mixing.shape == (1, 2):
        growth = -speed * given / residual.diff(symbols[0])
        return Inflow(Given("t", _ZERO, growth), 1.0, joins_start=True)
    weights = np.array([residual.diff(partial(field)) for field in fields], float) @ mixing
    if not (set(symbols) <= set(map(partial, fields)) and weights[wave]):
        raise Unfit("a wall does not give the wave that enters there")
    echo = -(weights.sum() - weights[wave]) / weights[wave]
    return Inflow(Given("t", given / weights[wave]), float(echo))


def _require_open(outlet: Rule) -> None:
    if outlet.residual.has(outlet.value):
        raise Unfit("a value is given where its wave leaves")


def _has_features(problem: Problem, source: sympy.Expr) -> bool:
    blank = {axis: AxisFeatures(*problem.domain.bounds[axis]) for axis in "xt"}
    if source.free_symbols - source.atoms(Partial) - set(map(coordinate, blank)):
        return True
    return any(own.spans for own in with_expressions(blank, problem.domain, [source]).values())
