"""What a corrector learns: to follow trajectories, or to keep the statistics of a turbulence."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from inc_hybrid.correction import Corrected
from inc_hybrid.hybrid.statistics import moments, read_targets
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trajectories import Trajectories
from inc_hybrid.hybrid.unrolling import unrolled, unrolled_loss
from inc_hybrid.networks.corrector import Corrector
from pde_core.ranks import ALONE, Ranks
from pde_solvers.stepping import Draws

Hybrid = Callable[[Draws], Corrected]
"""The solver in training, for a batch with these random values."""

GROWING = 0.8
"""The share of the training over which roll-outs grow to their full length."""

_PULL, _PULLING = 0.1, 0.7
"""The share of the way to the targets that the first step pulls, and of the training that does."""
_NUDGE = 0.02
"""The size of a correction over one step of the solver, as a share of the fluctuations."""
_MEANS = 12.0
"""The weight on the means, which hardly move within an unroll."""
_THRIFT = 0.5
"""On the correction's square. Without it, the network draws its own patterns of the right size."""


class Following:
    """The L2 error against windows of the data."""

    carried: Tensor | None = None

    def __init__(
        self, testbed: Testbed, corrector: Corrector, data: tuple[Trajectories, ...], ranks: Ranks
    ) -> None:
        self._testbed, (self._training, self._validation), self._ranks = testbed, data, ranks
        generator = seeded("units", testbed.settings.seed)
        pieces, first, draws = self._training.windows(64, 1, generator)
        plain = testbed.coarse(draws, brief=True)
        defects = (pieces[1] - plain(pieces[0], testbed.time(first))) / testbed.dt
        corrector.calibrate(pieces[0], defects)
        # The plain solver's loss over one step is then about 1, whatever the units.
        relative = (corrector.size / corrector.spread).square().mean().sqrt()
        self._scale = (corrector.spread * testbed.dt * relative.clamp(min=1e-30)).to(pieces)

    def loss(self, hybrid: Hybrid, step: int, unroll: int, share: float) -> Tensor:
        """This process's part of the loss of optimizer step `step`, `share` of the way through."""
        given = self._testbed.settings
        generator = seeded("batch", given.seed, step)
        room = min(
            given.lead * min(share / GROWING, 1), self._training.states.shape[1] - 1 - unroll
        )
        lead = int(torch.randint(int(room) + 1, (), generator=generator)) if given.lead else 0
        windows = self._training.windows(given.batch or 1, lead + unroll, generator)
        return self._error(hybrid, *windows, lead, self._ranks)

    @torch.no_grad()
    def validation(self, hybrid: Hybrid) -> float:
        """Over longer roll-outs than training sees, which show an instability sooner."""
        given = self._testbed.settings
        steps = min(8 * given.unroll, self._validation.states.shape[1] - 1)
        windows = self._validation.windows(2 * (given.batch or 1), steps, seeded("validation"))
        return self._ranks.told(float(self._error(hybrid, *windows, 0, ALONE)))

    def _error(
        self, hybrid: Hybrid, pieces: Tensor, first: Tensor, draws: Draws, lead: int, ranks: Ranks
    ) -> Tensor:
        own, weight = ranks.cut(len(first))
        pieces, time = pieces[:, own], self._testbed.time(first[own])
        stepper = hybrid({symbol: values[own] for symbol, values in draws.items()})
        with torch.no_grad():
            pieces[lead] = unrolled(stepper, pieces[0], time, lead)[-1]
        recompute = self._testbed.settings.checkpoint and torch.is_grad_enabled()
        scale, time = self._scale * (len(pieces) - 1), time + lead * stepper.dt
        return weight * unrolled_loss(stepper, pieces[lead:], time, scale, recompute)


class Matching:
    """The squared error of the statistics, on states that are `carried` from step to step.

    Profiles answer so slowly that the weights would overshoot them again and again. So at first
    they are also pulled to their targets between steps, and the network learns to undo their drift.
    """

    carried: Tensor | None

    def __init__(
        self, testbed: Testbed, corrector: Corrector, data: tuple[Trajectories, ...], ranks: Ranks
    ) -> None:
        self._testbed, self._ranks, given = testbed, ranks, testbed.settings
        sample = data[0].windows(16, 0, seeded("units", given.seed))[0][0]
        self._targets = read_targets(testbed, data[0].states.flatten(0, 1))
        fluctuation = self._targets.values[1]
        sample = self._targets.pulled(sample, moments(sample, testbed), 1.0)
        corrector.calibrate(sample, _NUDGE * fluctuation[None] * given.substeps / testbed.dt)
        starts, _, self._draws = data[0].windows(given.batch or 1, 0, seeded("start", given.seed))
        self.carried = self._starts = starts[0]

    def loss(self, hybrid: Hybrid, step: int, unroll: int, share: float) -> Tensor:
        assert self.carried is not None
        testbed, (own, weight) = self._testbed, self._ranks.cut(len(self.carried))
        stepper = hybrid({symbol: values[own] for symbol, values in self._draws.items()})
        state = self.carried[own].to(self._starts)
        state = self._targets.pulled(
            state, moments(state, testbed), _PULL * max(1 - share / _PULLING, 0)
        )
        time = testbed.time(step * (testbed.settings.lead + testbed.settings.unroll))
        with torch.no_grad():
            state = unrolled(stepper, state, time, testbed.settings.lead)[-1]
        time += testbed.settings.lead * stepper.dt
        states = unrolled(stepper, state, time, unroll, testbed.settings.checkpoint)
        found = torch.stack([moments(each, testbed) for each in states[1:]]).mean(0)
        push = stepper.network(state) * stepper.dt / self._targets.unit.to(state)
        means, fluctuations = self._targets.gaps(found).square().unbind(1)
        misfit = (_MEANS * means + fluctuations).mean() / 2
        loss = weight * (misfit + _THRIFT * push.square().mean())
        last = self._ranks.joined(states[-1].detach())[: len(self.carried)]
        self.carried = last if float(last.abs().max()) < math.inf else self._starts
        return loss
