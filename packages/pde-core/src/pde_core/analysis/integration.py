"""The values of an integral at fixed points, from the fields at its nodes."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.given import Variables, given_parts
from pde_core.analysis.kernel_weights import kernel_weights
from pde_core.analysis.locating import locate
from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Floats, gauss
from pde_core.language.integrals import IntegralSymbol, OuterCoordinate, integrals_in, outer
from pde_core.symbols import Partial, coordinate

MOST_PAIRS = 1.5e8
"""Of a point and a node, in one kernel."""

_CELLS_PER_PANEL = 4
_CHUNK = 1 << 20

_SPARE = 16
"""All lines meet all cases of a kernel in one product, if that makes at most so many too many."""


@attrs.frozen(eq=False)
class Rules:
    """Where a solution is smooth, and so how it may be integrated."""

    panels: Mapping[str, Floats]
    """By axis, the ends of the intervals that take `order` Gauss nodes each."""
    order: int
    region: Callable[[], tuple[Tensor, Tensor]]
    """Gives points `(n, space)` and weights, for two or more axes."""


Reader = Callable[["Integration"], Mapping[sympy.Symbol, Tensor]]
"""Gives the fields of its density at its `nodes`."""


class Integration:
    def __init__(
        self,
        integral: IntegralSymbol,
        points: Tensor,
        domain: Domain,
        rules: Rules,
        variables: Variables,
    ) -> None:
        """At `points` `(n, coordinates)`. `variables` are the values that its kernel takes."""
        self.integral, self._domain = integral, domain
        names, numbers = domain.coordinates, {s: sympy.Float(v) for s, v in variables.items()}
        kernel, *limits = (e.xreplace(numbers) for e in (integral.kernel, *integral.limits))
        symbols = {
            axis: outer(axis) if axis in integral.axes else coordinate(axis) for axis in names
        }
        felt = [kernel.has(symbols[a]) or any(e.has(coordinate(a)) for e in limits) for a in names]
        cases, self._case = _distinct(points, felt)
        beside = [axis in integral.varies and axis not in integral.axes for axis in names]
        lines, self._line = _distinct(points, beside)
        at_cases = dict(zip(symbols.values(), cases.T[..., None], strict=True))
        if len(integral.axes) > 1:
            along, self.weights = _over_region(kernel, at_cases, domain, rules)
        else:
            ends = Formulas(limits or domain.bounds[integral.axes])(located_values(names, cases))
            panels = _panels(integral, domain, rules, numbers, torch.stack(ends))
            along, self.weights = _along_axis(
                kernel, at_cases, integral.axes, ends, panels, rules.order
            )
            if integral.axes in domain.periodic:
                low, high = domain.bounds[integral.axes]
                along = low + (along - low) % (high - low)
        self.nodes = lines.repeat_interleave(len(along), 0)
        """`(lines · nodes of each, coordinates)`"""
        self.nodes[:, [*map(names.index, integral.axes)]] = along.repeat(len(lines), 1)
        self._density = Formulas([integral.density])
        self.inner = [
            Integration(each, self.nodes, domain, rules, variables)
            for each in integrals_in(integral.density)
        ]

    def __call__(self, read: Reader, gross: bool = False) -> Tensor:
        """`(n,)`. With `gross`, it integrates the size of the integrand."""
        values = located_values(self._domain.coordinates, self.nodes) | dict(read(self))
        values |= {each.integral: each(read) for each in self.inner}
        density, weights = self._density(values)[0].reshape(-1, self.weights.shape[1]), self.weights
        if gross:
            density, weights = density.abs(), weights.abs()
        if len(density) * len(weights) > _SPARE * len(self._line):
            return (density[self._line] * weights[self._case]).sum(1)
        return (density @ weights.T)[self._line, self._case]

    def parts(self) -> Iterator["Integration"]:
        """Itself, and all inside it."""
        yield self
        for each in self.inner:
            yield from each.parts()


def _distinct(points: Tensor, counted: list[bool]) -> tuple[Tensor, Tensor]:
    """One of `points` for each value of the `counted` columns, and which stands for each."""
    keys = np.zeros(len(points), np.intp)
    first = keys[:1]
    for column in points.numpy().T[counted]:
        ranks = np.unique(column, return_inverse=True)[1]
        _, first, keys = np.unique(keys * len(keys) + ranks, return_index=True, return_inverse=True)
    return points[first], torch.from_numpy(keys)


def _over_region(
    kernel: sympy.Expr, cases: Mapping[sympy.Symbol, Tensor], domain: Domain, rules: Rules
) -> tuple[Tensor, Tensor]:
    (nodes, masses), count = rules.region(), len(cases[outer(domain.space[0])])
    if count * len(nodes) > MOST_PAIRS:
        raise ProblemError("a kernel over this region would take over 4 GB")
    formulas, inner = Formulas([kernel]), located_values(domain.space, nodes)
    weights = masses.new_empty(count, len(nodes))
    for rows in torch.arange(count).split(1 + _CHUNK // len(nodes)):
        weights[rows] = formulas(inner | {s: v[rows] for s, v in cases.items()})[0] * masses
    if not weights.isfinite().all():
        raise ProblemError("the kernel of an integral over a plane or a solid must be finite")
    return nodes, weights


def _along_axis(
    kernel: sympy.Expr,
    cases: Mapping[sympy.Symbol, Tensor],
    axis: str,
    limits: list[Tensor],
    panels: Floats,
    order: int,
) -> tuple[Tensor, Tensor]:
    formulas = Formulas([kernel])
    used = {symbol: values for symbol, values in cases.items() if kernel.has(symbol)}

    def values(rows: np.ndarray, positions: Floats) -> Floats:
        chosen = {symbol: each[rows] for symbol, each in used.items()}
        return formulas(chosen | {coordinate(axis): torch.from_numpy(positions)})[0].numpy()

    diagonal = [used[outer(axis)][:, 0]] if outer(axis) in used else []
    weights = kernel_weights(values, panels, order, torch.stack(limits + diagonal, 1).numpy())
    return torch.from_numpy(gauss(panels, order)[0][:, None]), torch.from_numpy(weights)


def _panels(
    integral: IntegralSymbol,
    domain: Domain,
    rules: Rules,
    numbers: Mapping[sympy.Symbol, sympy.Expr],
    limits: Tensor,
) -> Floats:
    """Those of `rules` that the limits reach, cut at the integrand's own features."""
    axis, bounds = integral.axes, tuple(domain.bounds.items())
    given = rules.panels[axis]
    marks = [m for e in fixed_parts(integral) for m in _marks(e.xreplace(numbers), axis, bounds)]
    panels = np.unique([*given, *(mark for mark in marks if given[0] < mark < given[-1])])
    if axis in domain.periodic:
        period = panels[-1] - panels[0]
        panels = np.concatenate([panels[:-1] - period, panels, panels[1:] + period])
    first = np.searchsorted(panels[1:-1], float(limits.min()), side="right")
    last = np.searchsorted(panels[1:-1], float(limits.max()))
    return panels[first : max(first, last) + 2]


def fixed_parts(integral: IntegralSymbol) -> list[sympy.Expr]:
    """The parts of the integrand whose features stay where they are for every equation's point."""
    factors = [f for f in sympy.Mul.make_args(integral.kernel) if not f.has(OuterCoordinate)]
    as_fields = dict.fromkeys(integrals_in(integral.density), Partial("integral[]"))
    return [sympy.Mul(*factors), integral.density.xreplace(as_fields)]


@functools.lru_cache(maxsize=64)
def _marks(
    expression: sympy.Expr, axis: str, bounds: tuple[tuple[str, tuple[float, float]], ...]
) -> list[float]:
    marks: list[float] = []
    for edges, spans in (locate(part, bounds) for part in given_parts(expression)):
        marks += edges[axis]
        for low, high, size in spans.get(axis, ()):
            marks += [
                *np.linspace(low, high, 1 + math.ceil((high - low) / size / _CELLS_PER_PANEL))
            ]
    return marks
