"""What a corrector learns: to follow trajectories, or to keep the statistics of a turbulence."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.statistics import moments, read_targets
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trajectories import Block, Trajectories
from inc_hybrid.hybrid.unrolling import unrolled, unrolled_loss
from inc_hybrid.networks.corrector import Corrector
from pde_core.ranks import Ranks

Hybrid = Callable[[Block], CorrectedSolver]
"""The solver in training, for one batch."""

GROWING = 0.8
"""The share of the training over which roll-outs grow to their full length."""

_CASES_PER_STEP = 2
"""With parameters. The optimizer's momentum averages over more, and each is a call of its own."""
_SAMPLES, _STILL_SAMPLES = 64, 16
"""The states that give a network its units: to follow trajectories, and for statistics."""
_PULL, _PULLING = 0.1, 0.5
"""The share of the way to the targets that the first step pulls, and of the training that does."""
_NUDGE = 0.02
"""The size of a correction over one step of the solver, as a share of the fluctuations."""
_MEANS = 12.0
"""The weight on the means, which hardly move within an unroll."""
_THRIFT = 0.5
"""On the correction's square. Without it, the network draws its own patterns of the right size."""


def block_size(testbed: Testbed) -> int:
    """The roll-outs that are stepped together, in training and in validation."""
    return math.ceil((testbed.settings.batch or 1) / _cases_per_step(testbed))


def _cases_per_step(testbed: Testbed) -> int:
    return min(_CASES_PER_STEP, testbed.settings.batch or 1) if testbed.cases.ranges else 1


def _forcing(blocks: Sequence[Block], firsts: Sequence[Tensor]) -> Tensor | None:
    """What the network sees of it, at so many steps into each block's trajectories."""
    seen = (
        block.case.surroundings(block.draws)(block.case.time(first))
        for block, first in zip(blocks, firsts, strict=True)
    )
    found = [each.forcing for each in seen if each.forcing is not None]
    return torch.cat(found) if found else None


class Following:
    """The L2 error against windows of the data."""

    carried: Tensor | None = None

    def __init__(
        self, testbed: Testbed, corrector: Corrector, data: tuple[Trajectories, ...], ranks: Ranks
    ) -> None:
        self._testbed, (self._training, self._validation), self._ranks = testbed, data, ranks
        self._blocks = self._training.blocks(block_size(testbed))
        self._calibrate(corrector)
        # The plain solver's loss over one step is then about 1, whatever the units.
        relative = (corrector.size / corrector.spread).square().mean().sqrt()
        self._scale = (corrector.spread * testbed.dt * relative.clamp(min=1e-30)).to(data[0].states)

    def _calibrate(self, corrector: Corrector) -> None:
        generator, data = seeded("units", self._testbed.settings.seed), self._training
        blocks = data.blocks(max(_SAMPLES // len(data.cases), len(data.states) // len(data.cases)))
        states, defects, firsts = [], [], []
        for block in blocks:
            (state, following), first = data.windows(block, 1, generator)
            plain = block.case.changed(compile=False).coarse(block.draws, brief=True)
            defects.append((following - plain(state, block.case.time(first))) / plain.dt)
            states.append(state)
            firsts.append(first)
        corrector.calibrate(torch.cat(states), torch.cat(defects), _forcing(blocks, firsts))

    def loss(self, hybrid: Hybrid, step: int, unroll: int, share: float) -> Tensor:
        """This process's part of the loss of optimizer step `step`, `share` of the way through."""
        given, data = self._testbed.settings, self._training
        generator = seeded("batch", given.seed, step)
        room = min(given.lead * min(share / GROWING, 1), data.states.shape[1] - 1 - unroll)
        lead = int(torch.randint(int(room) + 1, (), generator=generator)) if given.lead else 0
        chosen = torch.randperm(len(self._blocks), generator=generator)
        blocks = [self._blocks[index] for index in chosen[: _cases_per_step(self._testbed)]]
        size, errors = len(blocks[0].members), []
        own, weight = self._ranks.cut(len(blocks) * size)
        low, high, _ = own.indices(len(blocks) * size)
        for number, block in enumerate(blocks):
            pieces, first = data.windows(block, lead + unroll, generator)
            part = slice(max(low - number * size, 0), max(high - number * size, 0))
            if count := len(first[part]):
                error = self._error(hybrid, block.part(part), pieces[:, part], first[part], lead)
                errors.append(error * count)
        return torch.stack(errors).sum() * (weight / (high - low))

    @torch.no_grad()
    def validation(self, hybrid: Hybrid) -> float:
        """Over longer roll-outs than training sees, which show an instability sooner."""
        data, generator = self._validation, seeded("validation")
        steps = min(8 * self._testbed.settings.unroll, data.states.shape[1] - 1)
        blocks = data.blocks(block_size(self._testbed))
        count = max(len(data.cases), 2)
        errors = [
            self._error(hybrid, block, *data.windows(block, steps, generator), 0)
            for block in (blocks[n * len(blocks) // count] for n in range(count))
        ]
        return self._ranks.told(float(torch.stack(errors).mean()))

    def _error(
        self, hybrid: Hybrid, block: Block, pieces: Tensor, first: Tensor, lead: int
    ) -> Tensor:
        stepper, time = hybrid(block), self._testbed.time(first)
        if lead:
            with torch.no_grad():
                pieces[lead] = stepper.leap(pieces[0], time, lead)
        recompute = self._testbed.settings.checkpoint and torch.is_grad_enabled()
        scale = self._scale * (len(pieces) - 1) / block.case.scored.to(pieces)
        return unrolled_loss(stepper, pieces[lead:], time + lead * stepper.dt, scale, recompute)


class Matching:
    """The squared error of the statistics, on states that are `carried` from step to step.

    Profiles answer so slowly that the weights would overshoot them again and again. So at first
    they are also pulled to their targets between steps, and the network learns to undo their drift.
    The cases take turns, each with its own states and targets.
    """

    carried: Tensor | None

    def __init__(
        self, testbed: Testbed, corrector: Corrector, data: tuple[Trajectories, ...], ranks: Ranks
    ) -> None:
        self._testbed, self._ranks, given, training = testbed, ranks, testbed.settings, data[0]
        by_case = training.states.unflatten(0, (len(training.cases), -1)).flatten(1, 2)
        self._targets = list(map(read_targets, training.cases, by_case))
        generator = seeded("units", given.seed)
        blocks = self._one_for_each_case(training, math.ceil(_STILL_SAMPLES / len(by_case)))
        windows, firsts = zip(*(training.windows(block, 0, generator) for block in blocks))
        sample = [
            targets.pulled(each[0], moments(each[0], testbed), 1.0)
            for targets, each in zip(self._targets, windows, strict=True)
        ]
        fluctuations = torch.stack([targets.values[1] for targets in self._targets])
        defects = _NUDGE * fluctuations * given.substeps / testbed.dt
        corrector.calibrate(torch.cat(sample), defects, _forcing(blocks, firsts))
        self._blocks = self._one_for_each_case(training, given.batch or 1)
        generator = seeded("start", given.seed)
        starts = [training.windows(block, 0, generator)[0][0] for block in self._blocks]
        self.carried = self._starts = torch.cat(starts)

    @staticmethod
    def _one_for_each_case(data: Trajectories, size: int) -> list[Block]:
        blocks = data.blocks(size)
        return blocks[:: len(blocks) // len(data.cases)]

    def loss(self, hybrid: Hybrid, step: int, unroll: int, share: float) -> Tensor:
        assert self.carried is not None
        (turns, case), given = divmod(step, len(self._blocks)), self._testbed.settings
        carried = list(self.carried.to(self._starts).chunk(len(self._blocks)))
        testbed, (own, weight) = self._testbed, self._ranks.cut(len(carried[case]))
        stepper, targets = hybrid(self._blocks[case].part(own)), self._targets[case]
        state = carried[case][own]
        state = targets.pulled(state, moments(state, testbed), _PULL * max(1 - share / _PULLING, 0))
        time = testbed.time(turns * (given.lead + given.unroll))
        with torch.no_grad():
            state = stepper.leap(state, time, given.lead) if given.lead else state
        time += given.lead * stepper.dt
        states = unrolled(stepper, state, time, unroll, given.checkpoint)
        found = torch.stack([moments(each, testbed) for each in states[1:]]).mean(0)
        push = stepper.network(state, time) * stepper.dt / targets.unit.to(state)
        means, fluctuations = targets.gaps(found).square().unbind(1)
        misfit = (_MEANS * means + fluctuations).mean() / 2
        last = self._ranks.joined(states[-1].detach())[: len(carried[case])]
        finite = float(last.abs().max()) < math.inf
        carried[case] = last if finite else self._starts.chunk(len(self._blocks))[case]
        self.carried = torch.cat(carried)
        return weight * (misfit + _THRIFT * push.square().mean())
