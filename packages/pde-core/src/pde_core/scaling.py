"""The sizes of a problem's coordinates, fields and equations, found from the problem alone.

Every rule here commutes with a change of units and of offset, so that training sees the same
numbers whichever the user chose.
"""

import functools
import statistics
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.crowding import Crowding
from pde_core.analysis.features import find_features
from pde_core.analysis.given import typical_variables
from pde_core.analysis.intervals import enclosure
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Place, Stream
from pde_core.inner import Jump
from pde_core.language.operators import jumping_flux
from pde_core.statement import Problem
from pde_core.structure import principal_part
from pde_core.symbols import Partial, coordinate, partial, partials

_SAMPLES, _CROWDED_SAMPLES = 256, 4096
_ROUND_OFF = 1e-13  # a spread or an imbalance under this share of its terms is none
_ROUGH = 0.3  # how far a level may be off that is read from the ladder
_HUGE = 1e300
_LADDER = torch.logspace(-40, 40, 161, dtype=torch.float64)[:, None]


@attrs.frozen
class Scales:
    """A field is about `offset ± size`, and changes by its size over `lengths`."""

    offsets: Mapping[str, float]
    sizes: Mapping[str, float]
    lengths: Mapping[str, float]
    variables: Mapping[sympy.Symbol, float]
    flatness: Mapping[str, sympy.Expr] = attrs.field(factory=dict)
    """By field, a factor on its slopes: one flux needs less slope in a better conductor."""

    def slope(self, symbol: Partial) -> sympy.Expr:
        """The size of a derivative of a field of size 1."""
        factor = self.flatness.get(symbol.field, 1) if symbol.axes.strip("t") else 1
        return factor / sympy.Float(np.prod([self.lengths[axis] for axis in symbol.axes]))

    def during(self, start: float, end: float) -> "Scales":
        return attrs.evolve(self, lengths={**self.lengths, "t": (end - start) / 2})


@attrs.frozen(slots=False)
class Probe:
    """Evaluates expressions at a place, or inside if there is none, on typical states."""

    problem: Problem
    place: Place | None = None
    crowding: Crowding | None = None
    """With it, the samples also hit what is narrow."""

    def __call__(
        self,
        expressions: list[sympy.Expr],
        scales: Scales,
        sizes: Mapping[str, float | Tensor] | None = None,
    ) -> list[Tensor]:
        """Values `(..., samples)` when fields stray by `sizes`; those not in it are at rest."""
        sizes = scales.sizes if sizes is None else sizes
        problem, (points, normals, _) = self.problem, self._samples
        values = located_values(problem.coordinates, points, normals)
        values |= {symbol: points.new_tensor(value) for symbol, value in scales.variables.items()}
        symbols = partials(*expressions)
        slopes = Formulas(map(scales.slope, symbols))(values)
        for symbol, slope in zip(symbols, slopes, strict=True):
            seed = [problem.fields.index(symbol.field), *map(ord, symbol.axes)]
            noise = torch.from_numpy(np.random.default_rng(seed).uniform(-1, 1, len(points)))
            stray = noise * sizes.get(symbol.field, 0.0) * slope
            values[symbol] = stray if symbol.axes else stray + scales.offsets[symbol.field]
        return Formulas(expressions)(values)

    def magnitude(self, residual: sympy.Expr, scales: Scales) -> float:
        """How much `residual` changes when the fields change by their sizes."""
        changes = [
            residual.diff(symbol) * scales.sizes[symbol.field] * scales.slope(symbol)
            for symbol in partials(residual)
        ]
        return (
            min(float(self.typical(torch.stack(self(changes, scales)).norm(dim=0))), _HUGE) or 1.0
        )

    def typical(self, values: Tensor) -> Tensor:
        """The mean size over the samples, leaving out where an expression is undefined."""
        return (values.abs() * self.weights).nanmean(-1).nan_to_num(0.0, posinf=torch.inf)

    @property
    def weights(self) -> Tensor:
        return self._samples[2]

    @functools.cached_property
    def _samples(self) -> tuple[Tensor, Tensor, Tensor]:
        """Points, normals and weights."""
        domain, count = self.problem.domain, _CROWDED_SAMPLES if self.crowding else _SAMPLES
        if self.place:
            points, normals = self.place.sample(count, Stream(0))
        else:
            points = domain.interior(count, Stream(0))
            normals = torch.ones_like(points[:, : len(domain.space)])
        weights = torch.ones_like(points[:, 0])
        if self.crowding:
            points, weights = self.crowding(points, self.place)
        return points, normals, weights


def find_scales(problem: Problem, seed: int = 0) -> Scales:
    """Offsets come from prescribed values; sizes from their spread and from what drives a field."""
    lengths = {
        axis: (high - low) / (2 if axis == "t" else np.pi)
        for axis, (low, high) in problem.domain.bounds.items()
    }
    variables = typical_variables(problem, seed)
    scales = Scales(dict.fromkeys(problem.fields, 0.0), {}, lengths, variables)
    scales = attrs.evolve(scales, flatness=_flatness(problem, scales))
    crowding = Crowding.of(problem.domain, find_features(problem, variables))
    inside = Probe(problem, None, crowding)
    relations = [(inside, equation.residual) for equation in problem.equations]
    relations += [(Probe(problem, c.place, crowding), c.residual) for c in problem.conditions]
    relations += [(inside, c.residual) for c in problem.inner if not c.residual.has(Jump)]
    levels = _levels(inside, relations[len(problem.equations) :], scales)
    offsets = {f: statistics.fmean(mean for mean, _ in pulls) for f, pulls in levels.items()}
    scales = attrs.evolve(scales, offsets={**scales.offsets, **offsets, **problem.unknown_fields})
    relations += [(inside, residual) for residual in _concentrated(problem, scales)]
    sizes = {field: abs(guess) / 2 for field, guess in problem.unknown_fields.items() if guess}
    for field, pulls in levels.items():
        spread = float(torch.cat([values for _, values in pulls]).sub(offsets[field]).abs().max())
        if spread > _ROUND_OFF * abs(offsets[field]):
            sizes[field] = spread
    # In a driven flow, pressure takes up the body forces.
    driven = {}
    if (flow := problem.flow) and any(c in sizes or offsets.get(c) for c in flow.velocity):
        speed = max(max(sizes.get(c, 0), abs(offsets.get(c, 0))) for c in flow.velocity)
        # All but those that vary with another field: buoyancy can outgrow a gentle start.
        carried = {f: size for f, size in sizes.items() if f not in (*flow.velocity, flow.pressure)}
        for component, index in zip(flow.velocity, flow.momentum, strict=True):
            residual = problem.equations[index].residual
            if any(symbol.field in carried for symbol in partials(residual)):
                speed = max(speed, _demand(inside, residual, component, scales, carried))
        driven = dict.fromkeys(flow.velocity, speed)
    sizes |= driven
    for probe, residual in relations:
        for field in _answering(residual) - set(driven):
            if demand := _demand(probe, residual, field, scales, {}):
                sizes[field] = max(sizes.get(field, 0.0), demand)
    for parts in problem.complex_fields.values():
        if size := max(sizes.get(part, 0.0) for part in parts):
            sizes |= dict.fromkeys(parts, size)
    while found := _coupled(relations, set(problem.fields) - set(sizes), scales, sizes):
        sizes |= found
    sizes = {
        field: sizes.get(field) or abs(scales.offsets[field]) or _saturation(inside, field, scales)
        for field in problem.fields
    }
    scales = attrs.evolve(scales, sizes=sizes)
    for field in (f for f in problem.fields if f not in offsets | dict(problem.unknown_fields)):
        if level := _waking(relations, field, scales):
            sizes[field] = max(sizes[field], _ROUGH * level)
            scales = attrs.evolve(scales, offsets={**scales.offsets, field: level})
    return scales


def _concentrated(problem: Problem, scales: Scales) -> Iterator[sympy.Expr]:
    """Relations that drive the fields as the jumps do, and as the sources would if spread out."""
    levels = {partial(field): sympy.Float(level) for field, level in scales.offsets.items()}
    for residual in (each.residual for each in problem.inner if each.residual.has(Jump)):
        rest = {symbol: levels.get(symbol, sympy.S.Zero) for symbol in partials(residual)}
        yield residual.xreplace(
            {j: j.args[0] - j.args[0].xreplace(rest) for j in residual.atoms(Jump)}
        )
    ranges = {coordinate(axis): ends for axis, ends in problem.domain.bounds.items()}
    for source in problem.sources:
        crossed = [*map(coordinate, source.place.at)] or [source.place.level]
        extent = np.prod([np.ptp(enclosure(level, ranges)) for level in crossed])
        spread = source.strength / float(extent) ** (1 + source.order)
        yield problem.equations[source.equation].residual + spread


def _flatness(problem: Problem, scales: Scales) -> dict[str, sympy.Expr]:
    """Where a conductivity jumps: its least value over its local one."""
    flatness = {}
    for equation in (e for e in problem.equations if jumping_flux(e.written)):
        for symbol in (s for s in principal_part(equation.residual) if s.axes == "xx"):
            conductivity = equation.residual.diff(symbol)
            values = Probe(problem)([conductivity], scales)[0]
            if not partials(conductivity) and (values * values[0] > 0).all():
                flatness[symbol.field] = float(values[values.abs().argmin()]) / conductivity
    return flatness


def _levels(
    inside: Probe, conditions: list[tuple[Probe, sympy.Expr]], scales: Scales
) -> dict[str, list[tuple[float, Tensor]]]:
    """The values that conditions, measurements and a guess pull each field towards, with means."""
    problem = inside.problem
    levels = {each.field: [(float(each.values.mean()), each.values)] for each in problem.data}
    guesses = [(inside, partial(field) - guess) for field, guess in problem.guess.items()]
    for probe, residual in conditions + guesses:
        symbols = partials(residual)
        value = partial(symbols[0].field)
        slope = residual.diff(value)
        if all(s.field == value.field for s in symbols) and slope != 0 and not partials(slope):
            rest, rate = probe([residual, slope], scales, {})
            if (level := -rest / rate).isfinite().all():
                mean = level[0] + (probe.weights * (level - level[0])).mean()
                levels.setdefault(value.field, []).append((float(mean), level))
    return levels


def _answering(residual: sympy.Expr) -> set[str]:
    """The fields that give way when something forces this relation."""
    evolving = {symbol.field for symbol in partials(residual) if "t" in symbol.axes}
    return evolving or {symbol.field for symbol in principal_part(residual)}


def _demand(
    probe: Probe, residual: sympy.Expr, field: str, scales: Scales, sizes: Mapping[str, float]
) -> float:
    """The size at which `field` can balance the rest of `residual`; 0 if nothing needs that."""
    rest, *terms = probe([residual, *sympy.Add.make_args(residual)], scales, sizes)
    imbalance = float(probe.typical(rest))
    if not imbalance > _ROUND_OFF * max(float(probe.typical(term)) for term in terms):
        return 0.0
    response = probe.typical(probe([residual], scales, {**sizes, field: _LADDER})[0] - rest)
    enough = (response >= imbalance).nonzero().flatten().tolist()
    if not enough or not enough[0]:
        return 0.0
    rungs = slice(enough[0] - 1, enough[0] + 1)
    responses, trials = (
        r[rungs].flatten().clamp(1 / _HUGE, _HUGE).log() for r in (response, _LADDER)
    )
    return float(np.exp(np.interp(np.log(imbalance), responses.tolist(), trials.tolist())))


def _saturation(probe: Probe, field: str, scales: Scales) -> float:
    """For a field that nothing drives: the size at which it stops acting linearly, or else 1."""
    residuals = [equation.residual for equation in probe.problem.equations]
    changes = [r.diff(partial(field)) for r in residuals if field in _answering(r)]
    for change in (each for each in changes if partials(each)):
        rest, strayed = (probe([change], scales, s)[0] for s in ({}, {field: _LADDER}))
        bent = probe.typical(strayed - rest) > probe.typical(rest) / 2
        if bent.any() and not bent[0]:
            return float(_LADDER[bent][0])
    return 1.0


def _waking(relations: list[tuple[Probe, sympy.Expr]], field: str, scales: Scales) -> float:
    """If nothing holds the level of `field` near 0, as with T⁴: where something does. Else 0."""
    value, found = partial(field), list[Tensor]()
    offsets: dict[str, Any] = {**scales.offsets, field: _LADDER}
    raised = attrs.evolve(scales, offsets=offsets)
    for probe, residual in (each for each in relations if each[1].has(value)):
        others = {other: size for other, size in scales.sizes.items() if other != field}
        if probe([residual.diff(value)], scales, others)[0].any():
            return 0.0
        rest = probe([residual], scales, {})[0]
        needed = max(float(probe.typical(rest)), probe.magnitude(residual, scales))
        found += _LADDER[probe.typical(probe([residual], raised, {})[0] - rest) > needed / 2][:1]
    return float(min(found, default=0.0))


def _coupled(
    relations: list[tuple[Probe, sympy.Expr]],
    fields: Collection[str],
    scales: Scales,
    sizes: Mapping[str, float],
) -> dict[str, float]:
    """Sizes for those of `fields` that only other fields drive."""
    found = {}
    for field in fields:
        own = [r for r in relations if field in _answering(r[1]) and not r[0].place]
        for group in (own, relations):
            named = [r for r in group if any(s.field == field for s in partials(r[1]))]
            if demands := [d for r in named if (d := _demand(*r, field, scales, sizes))]:
                found[field] = statistics.geometric_mean(demands)
                break
    return found
