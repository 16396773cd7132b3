"""Modes beside their companions: the error of each eigenvalue, and of each shape."""

import math
from collections.abc import Iterator

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from affine_fourier import Patchwork
from pde_core.geometry.arrays import Floats
from pde_core.language.modes import of_mode
from pde_core.running import Companion
from pde_core.statement import Eigen
from pde_core.verdict.judgement import companion_errors
from pde_core.verdict.quantities import amounts
from pinn_solver.patchwork.answer import Answer
from pinn_solver.patchwork.eigen.arnoldi import SPARE, Spectrum
from pinn_solver.patchwork.eigen.powers import Values, raised, remoteness, root
from pinn_solver.patchwork.eigen.shifts import spacing
from pinn_solver.patchwork.fitting import values_of
from pinn_solver.patchwork.rows.model import Model
from pinn_solver.patchwork.task import Task

_ROUND_OFF, _OF_SHIFT = 1e-7, 1e-10
"""No bar is under the first share of its value, or the second of its distance from the shift."""

_REPEATED = 2.0
"""Two values are one repeated if they differ by less than this many times both their bars."""

_NEGLIGIBLE = 1e-5
"""Of the least μ that is clear of 0. Under this share and within its bar, a μ is a rigid mode's."""

_SLOWEST = 0.75
"""A residual that falls more slowly than this from round to round is taken to fall so."""

_TURN = 1.0
"""The angle by which repeated modes are mixed, to see which quantities depend on the mixture."""

_MIXED = (
    "Any mixture of the modes of a repeated eigenvalue is a mode too, and the mixture decides {}."
)

_COMPLEX = 10.0
"""A value is complex, or negative, if that part is this many times its bar."""


def compared(
    task: Task, eigen: Eigen, fine: Spectrum, coarse: Spectrum, rough: Answer
) -> tuple[Answer, Patchwork | None]:
    """`rough` holds the gain, and takes all the rest. `task` is that of one mode.

    If any value is repeated, there follows another choice of the modes that is just as right.
    """
    negligible = _NEGLIGIBLE * spacing(0.0, fine.values.real[: eigen.count + SPARE])
    apart, floors = abs(np.subtract.outer(fine.values, fine.values)), _floors(fine)
    # Values that are all but equal share their round-off, though one may escape it by chance.
    changes = (_changes(eigen, fine, coarse) * (apart <= negligible)).max(axis=1)
    repeats = apart <= _REPEATED * np.add.outer(changes + floors, changes + floors)
    fine = fine.separated(repeats)
    order = np.argsort(root(eigen, fine.values[: eigen.count]), kind="stable")
    values, changes, floors = fine.values[order], changes[order], floors[order]
    model, gaps = fine.operator.model, abs(np.subtract.outer(values, coarse.values))
    modes = _normalised(task, model, fine.modes[order])
    partners = gaps <= 2 * _REPEATED * (changes + floors)[:, None]
    others, misses, units = _aligned(task, model, modes, coarse, partners)
    errors = np.nan_to_num(rough.factor * misses + fine.misfits[order], nan=math.inf)
    # Two values can agree by chance, but not by more than the square of their shapes' error.
    bars = max(rough.factor, 1.0) * changes + errors**2 * abs(values - fine.operator.shift)
    bars += abs(values.imag)
    rigid = abs(values) < np.minimum(_REPEATED * (bars + floors), negligible)
    found, theirs = (
        root(eigen, np.where(rigid, 0, each)) for each in (values, coarse.values[gaps.argmin(1)])
    )
    answer = attrs.evolve(
        rough,
        network=_network(model, modes),
        companion=_network(coarse.operator.model, others),
        unknowns=[found.tolist(), theirs.tolist()],
        errors=errors.repeat(len(units)).tolist(),
        units=units.tolist() * eigen.count,
        deviations=_bars(eigen, found, bars + floors + rigid * abs(values)).tolist(),
        doubts=[*_doubts(eigen, values, changes + floors)],
    )
    repeats &= ~np.eye(len(repeats), dtype=bool)
    if not repeats[order].any():
        return answer, None
    fellows = _normalised(task, model, fine.modes[repeats[order].argmax(axis=1)])
    turns = _TURN * modes.new_tensor(repeats[order].any(axis=1))[:, None, None, None]
    return answer, _network(model, turns.cos() * modes + turns.sin() * fellows)


def with_values_judged(
    eigen: Eigen, answer: Answer, before: Answer | None, fall: float, tolerance: float
) -> Answer:
    """With bars that also allow for what finer trees would add, if the residual kept its `fall`.

    Beside a singular edge, two more degrees change a value far less than smaller boxes do.
    """
    values, bars = np.array(answer.unknowns[0]), np.array(answer.deviations)
    if before:
        remaining = fall / (1 - fall) if fall < _SLOWEST else _SLOWEST / (1 - _SLOWEST)
        bars = np.maximum(bars, remaining * abs(values - before.unknowns[0]) * (values != 0))
    shares = np.divide(bars, abs(values), out=np.zeros_like(bars), where=values != 0)
    # The floors of the bars are no reason to refine.
    excess = float(np.nan_to_num(shares - 2 * _ROUND_OFF, nan=math.inf).max(initial=0)) / tolerance
    loose = [of_mode(eigen.value, n) for n, share in enumerate(shares, 1) if not share < tolerance]
    doubts = answer.doubts
    if loose and not doubts:
        doubts = [f"The error bar is over the tolerance for {', '.join(loose)}."]
    return attrs.evolve(answer, deviations=bars.tolist(), excess=excess, doubts=doubts)


def with_quantities(task: Task, answer: Answer, mixed: Patchwork | None) -> Answer:
    """`task` is that of all the modes. A quantity must not hang on how repeated ones are mixed."""
    problem, answer = task.problem, answer.with_quantities(task)
    if not (answer.bars and mixed):
        return answer
    found = amounts(problem, task.solution(answer.network, answer.unknowns[0]))
    other = Companion(task.solution(mixed, answer.unknowns[0]))
    moves = companion_errors(problem, [other], found)
    bars = {name: max(bar, moves[name]) for name, bar in answer.bars.items()}
    loose = [name for name in found if not found[name].excess(moves[name], problem.tolerance) < 1]
    doubts = [_MIXED.format(", ".join(loose))] if loose else []
    return attrs.evolve(answer, bars=bars, doubts=[*answer.doubts, *doubts])


def _changes(eigen: Eigen, fine: Spectrum, coarse: Spectrum) -> Floats:
    """How far each μ is from the companion's. A mode that either lacks moves all the later ones."""
    values = fine.values
    changes = abs(np.subtract.outer(values, coarse.values)).min(axis=1)
    wanted = slice(eigen.count)
    sides = np.sign(root(eigen, values[wanted]) - eigen.near)
    later = remoteness(eigen, coarse.values[wanted]) - remoteness(eigen, values[wanted])
    moved = raised(eigen, root(eigen, values[wanted]) + sides * later)
    changes[wanted] = np.maximum(changes[wanted], abs(moved - values[wanted].real))
    # Beyond the wanted ones, the estimates have not converged and must join no cluster.
    changes[eigen.count :] = 0
    return np.asarray(changes)


def _floors(spectrum: Spectrum) -> Floats:
    distances = abs(spectrum.values - spectrum.operator.shift)
    return np.asarray(_ROUND_OFF * abs(spectrum.values) + _OF_SHIFT * distances)


def _bars(eigen: Eigen, found: Floats, bars: Floats) -> Floats:
    """Those of λ, from those of μ."""
    ends = root(eigen, raised(eigen, found) + np.stack([-bars, bars]))
    return np.asarray(abs(ends - found).max(axis=0))


def _doubts(eigen: Eigen, values: Values, changes: Floats) -> Iterator[str]:
    for number, (value, change) in enumerate(zip(values, changes, strict=True), 1):
        name = of_mode(eigen.value, number) + ("" if eigen.power == 1 else f"^{eigen.power:g}")
        if value.imag > _COMPLEX * change:
            yield f"{name} is {value.real:.6g} ± {value.imag:.6g}i, and only real values are found."
        elif eigen.power != 1 and value.real < -_COMPLEX * change:
            yield f"{name} is {value.real:.6g}, below 0: that mode is unstable, or does not travel."


def _network(model: Model, modes: Tensor) -> Patchwork:
    """Its outputs are the fields of the first of `modes`, then those of the second, and so on."""
    network = model.network()
    network.weight = nn.Parameter(modes.transpose(0, 1).flatten(1, 2).cpu().contiguous())
    return network


def _probed(task: Task, model: Model, modes: Tensor) -> Tensor:
    """`(k, probes, F)`."""
    values = values_of(_network(model, modes))(task.norm.probes.points)
    return values.reshape(len(values), len(modes), -1).transpose(0, 1)


def _normalised(task: Task, model: Model, modes: Tensor) -> Tensor:
    """The squares of each mode's fields integrate to 1, and its largest value is positive."""
    squares = modes.new_zeros(len(modes))
    for each in model.inside:
        ring = 2 * math.pi * each.points[..., 0] if task.problem.domain.axisymmetric else 1
        values = torch.stack([each.fields(mode) for mode in modes])
        squares += (values.square().sum(2) * each.weights * ring).sum((1, 2))
    probed = _probed(task, model, modes).flatten(1)
    signs = probed.gather(1, probed.abs().argmax(1, keepdim=True))[:, 0].sign().to(modes)
    return modes * (signs / squares.sqrt())[:, None, None, None]


def _aligned(
    task: Task, model: Model, modes: Tensor, coarse: Spectrum, partners: NDArray[np.bool_]
) -> tuple[Tensor, Floats, Tensor]:
    """For each of `modes`, the nearest mixture of its `partners` and its relative distance.

    Then the root mean square of each field over all modes.
    """
    roots, theirs = task.norm.probes.weights.sqrt()[:, None], coarse.modes
    own = _probed(task, model, modes) * roots
    units = own.square().sum(1).mean(0).sqrt()
    scale = model.units.cpu()
    other = (_probed(task, coarse.operator.model, theirs) * roots / scale).flatten(1)
    mixtures, misses = [], []
    for mode, chosen in zip((own / scale).flatten(1), torch.from_numpy(partners), strict=True):
        shares = torch.linalg.lstsq(other[chosen].T, mode, driver="gelsd").solution
        mixture = shares @ other[chosen]
        stretch = mode.norm() / mixture.norm().clamp(min=1e-300)
        mixtures.append(torch.tensordot(stretch * shares.to(theirs), theirs[chosen], 1))
        misses.append(float((stretch * mixture - mode).norm() / mode.norm()))
    return torch.stack(mixtures), np.array(misses), units
