"""Unknown fields, and any unknown numbers beside them, from measurements.

The other fields are fitted for each trial, and so drop out. What is left is a small dense
regression, which `evidence` solves with a smoothing that the data choose.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import attrs
import torch
from torch import Tensor

from pinn_solver.patchwork.fitting import Fit, settle
from pinn_solver.patchwork.inverse import unknowns
from pinn_solver.patchwork.inverse.bordered import responses
from pinn_solver.patchwork.inverse.evidence import Posterior, Regression, posterior
from pinn_solver.patchwork.inverse.field_modes import MOST_HALF_WAVES, FieldModes
from pinn_solver.patchwork.inverse.scatter import DRAWS, Scatter
from pinn_solver.patchwork.rows.groups import Kind
from pinn_solver.patchwork.task import Task

BOXES = (16, 16, 8, 16)
"""The fewest, by the number of coordinates."""

_SPECTRA = {1.0: (0.1, 0.4, 1.5), 2.5: (0.1, 0.25, 0.6, 1.3, 3.0), 8.0: (0.08, 0.16, 0.3, 0.6, 1.1)}
"""Of Matérn's fields: by how often they can be differentiated, their scales over the extent."""

_AMPLITUDES = (0.02, 1.0)
"""The usual range of a field's variation, over its size."""

_DEGREES_PER_HALF_WAVE, _COMPANION_WAVES, _OPENING_WAVES = 2.6, 0.7, 0.5
"""A tree takes the modes that it resolves. A companion takes a share, and so do the first steps."""

_ROUNDS, _STEPS, _LENGTHS_TRIED = 25, 12, (1.0, 0.4, 0.1)
_ANNEALING = 0.15
"""Far from the answer a linear model misleads, so it must leave this share of the misfit."""

_SETTLED, _WORSE = 1.0, 2.0
"""The change of the misfits, in units of one datum's noise, at which a search ends; and the
multiple of the misfit past which a step is shortened."""

_CAUTION, _PROBES = 1.5, 512
"""The error of a field is this multiple of the posterior's median error, at so many points.
No true field is a random one, and a mean square would follow the rare spectra."""

_STATED: tuple[Kind, ...] = ("wall", "start", "point")

_QR, _SVD = 1e-10, 8
"""The effort of a regression, for each row times columns squared; and of a spectrum, in those."""

_SIDES = 1 << 24
"""About so many numbers of residuals are solved for at once."""


@attrs.frozen(eq=False)
class Smoothed:
    fit: Fit
    coefficients: list[Tensor]
    """Those of each unknown field's modes."""
    effort: float
    uncertainty: unknowns.Uncertainty = attrs.field(factory=unknowns.Uncertainty)


def smoothed(task: Task, first: Fit, before: Sequence[Tensor], is_companion: bool) -> Smoothed:
    """From the coefficients `before`, which are none at the start."""
    if is_companion or before:
        return _searched(task, first, before, _COMPANION_WAVES if is_companion else 1.0)
    rough = _searched(task, first, before, _OPENING_WAVES)
    start = (rough.fit, rough.coefficients) if rough.fit.converged else (first, before)
    found = _searched(task, *start, 1.0)
    return attrs.evolve(found, effort=rough.effort + found.effort)


def _searched(task: Task, first: Fit, before: Sequence[Tensor], share: float) -> Smoothed:
    """With this `share` of the waves. Only all of them give an uncertainty."""
    search = _Search(task, first, share)
    parts = [torch.zeros(len(modes), dtype=torch.float64) for modes in search.modes]
    for part, earlier in zip(parts, before):
        part[: len(earlier)] = earlier[: len(part)]
    values = torch.cat([*parts, parts[0].new_zeros(len(first.unknowns))])
    fitted = search.trial(values, first.weights)
    for _ in range(_ROUNDS if fitted.converged else 0):
        regression, emphasis = search.linearised(fitted, values)
        found = posterior(regression)
        reach = search.reach(found.step)
        for length in _LENGTHS_TRIED:
            moved = values + length * found.step / max(reach, 1.0)
            other = search.trial(moved, fitted.weights)
            misfit = (search.model.residual(other.weights) * emphasis).norm()
            if other.converged and misfit < _WORSE * regression.misfits.norm():
                break
        else:
            break
        values, fitted = moved, other
        change = float((regression.slopes @ found.step).norm())
        if change < _SETTLED * found.noise and length == 1 and reach < 1:
            return search.result(fitted, values, found if share == 1 else None)
    return search.result(attrs.evolve(fitted, converged=False), values, None)


class _Search:
    """Its values are the coefficients of each field, and then the steps of the numbers."""

    def __init__(self, task: Task, first: Fit, share: float) -> None:
        problem, self.model = task.problem, first.model
        tree, degree = self.model.sites.tree, self.model.features.degree
        boxes = (tree.highs[0] - tree.lows[0]) / (tree.high - tree.low).max(axis=0)
        self.modes: list[FieldModes] = []
        for field in problem.unknown_fields:
            modes = FieldModes.of(problem, field, task.scales.sizes[field])
            resolved = boxes[modes.columns].min() * degree / _DEGREES_PER_HALF_WAVE
            self.modes.append(
                modes.up_to(min(resolved, share * MOST_HALF_WAVES[len(modes.columns) - 1]))
            )
        self._numbers = unknowns.Steps.of(first)
        self._sizes = [*map(len, self.modes), len(first.unknowns)]
        self._probes = task.norm.probes.points
        self._first = len(problem.fields) - len(self.modes)
        self._effort = 0.0

    def trial(self, values: Tensor, weights: Tensor) -> Fit:
        """The fit of the other fields to these `values`, from `weights`."""
        model, (*parts, steps) = self.model, values.split(self._sizes)
        model.unknowns = self._numbers.values(steps.numpy())
        weights = weights.view(model.shape).clone()
        for column, (modes, part) in enumerate(zip(self.modes, parts, strict=True), self._first):
            weights[:, column] = model.projected(lambda p: modes.values(part, p)[:, None])  # noqa: B023
        return settle(model, weights.flatten(1), 0.0, _STEPS)

    def reach(self, step: Tensor) -> float:
        """The largest change of a logarithm."""
        *parts, steps = step.split(self._sizes)
        changes = [
            (modes.values(part, self._probes) / modes.problem.unknown_fields[modes.field]).log()
            for modes, part in zip(self.modes, parts, strict=True)
            if modes.signed
        ]
        changes.append(steps[torch.from_numpy(self._numbers.signed)])
        return float(torch.cat([step.new_zeros(1), *changes]).abs().max())

    def _changes(self, values: Tensor) -> Iterator[Tensor]:
        """`(some modes, boxes, F · M)`: how the unknown fields' weights move with each mode."""
        model, parts = self.model, values.split(self._sizes)
        assert model.jacobian
        size = 1 + _SIDES // max(model.jacobian.entries // model.shape[2], math.prod(model.shape))
        for column, (modes, part) in enumerate(zip(self.modes, parts), self._first):
            slopes = model.projected(functools.partial(modes.slopes, part))
            for some in slopes.view(model.shape[0], len(modes), -1).transpose(0, 1).split(size):
                change = some.new_zeros(len(some), *model.shape)
                change[:, :, column] = some
                yield change.flatten(2)

    def linearised(self, fitted: Fit, values: Tensor) -> tuple[Regression, Tensor]:
        """Also the factor on each row of the model."""
        model, weights = self.model, fitted.weights
        jacobian, residual = model.jacobian, model.residual(weights)
        assert jacobian
        scatter = Scatter.of(fitted)
        stated = torch.stack([model.of_kind(kind, weights) for kind in _STATED]).any(0)
        moved = torch.ones(model.shape, dtype=weights.dtype, device=weights.device).cumsum(2).sin()
        moved[:, self._first :] = 0
        exact = stated & (jacobian.image(moved.flatten(1)) == 0)
        # The equations' own residual would call every mode wrong that the tree resolves poorly.
        emphasis = scatter.emphasis * (scatter.data | (stated & ~exact))
        emphasis = emphasis * math.sqrt(scatter.count) / scatter.misfit
        kept = (emphasis > 0) | exact
        columns = [jacobian.solve(jacobian.image(c))[1][:, kept] for c in self._changes(values)]
        if fitted.unknowns:
            rates = residual.new_tensor(self._numbers.rates(fitted.unknowns))
            columns.append(responses(model, weights)[1][:, kept] * rates[:, None])
        rows = torch.cat([*columns, residual[None, kept]]).T
        noisy, given = (rows * emphasis[kept, None])[~exact[kept]].cpu(), rows[exact[kept]].cpu()
        spectra = [
            torch.cat(
                [
                    *(m.deviations(smoothness, length) for m in self.modes),
                    torch.zeros(self._sizes[-1]),
                ]
            )
            for smoothness, lengths in _SPECTRA.items()
            for length in lengths
        ]
        self._effort += len(values) ** 2 * (len(noisy) + _SVD * len(spectra) * len(values)) * _QR
        # A guess says nothing about the size of a field that may change its sign.
        parts = [part for part, m in zip(values.split(self._sizes), self.modes) if not m.signed]
        size = max([1.0, *(float(part.norm()) for part in parts)])
        most = math.inf if not all(part.any() for part in parts) else size * _AMPLITUDES[1]
        amplitudes = size * _AMPLITUDES[0], most
        regression = Regression(
            noisy[:, :-1],
            noisy[:, -1],
            scatter.freedom(),
            given[given[:, :-1].any(1)],
            values,
            spectra,
            amplitudes,
            _ANNEALING,
        )
        return regression, emphasis

    def result(self, fitted: Fit, values: Tensor, found: Posterior | None) -> Smoothed:
        model, parts = self.model, [*values.split(self._sizes)[:-1]]
        if found is None:
            return Smoothed(fitted, parts, self._effort)
        assert model.jacobian
        errors = found.errors[:DRAWS].to(fitted.weights, copy=True)
        every, few = (each.split(self._sizes, 1) for each in (found.errors, errors))
        for modes, part, own, shown in zip(self.modes, parts, every, few):
            sizes = (own @ modes.slopes(part, self._probes[:_PROBES]).T).norm(dim=1)
            shown *= float(_CAUTION * sizes.median() / sizes[:DRAWS].square().mean().sqrt())
        rates = errors.new_tensor(self._numbers.rates(fitted.unknowns))
        changes = errors.new_zeros(len(errors), *fitted.weights.shape)
        first = 0
        for change in self._changes(values):
            changes += torch.tensordot(errors[:, first : first + len(change)], change, 1)
            first += len(change)
        changes += model.jacobian.solve(model.jacobian.image(changes))[0]
        draws = unknowns.shaken(fitted, Scatter.of(fitted), errors[:, first:] * rates, changes)
        deviations = (found.errors[:, first:].square().mean(0).sqrt() * rates.abs().cpu()).tolist()
        doubts = [*unknowns.too_noisy(model.system.problem, fitted.unknowns, deviations)]
        left_open = unknowns.Uncertainty(deviations, draws, doubts, True)
        return Smoothed(fitted, parts, self._effort, left_open)
