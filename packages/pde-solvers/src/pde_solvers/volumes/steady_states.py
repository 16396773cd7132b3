"""The steady state of finite volumes: where its search begins, and which way time would run."""

import contextlib

import numpy as np
import torch
from torch import Tensor

from pde_core import Diverged, partial
from pde_solvers.grids.pointwise import Pointwise
from pde_solvers.stepping import Cells, Options, Work
from pde_solvers.volumes.discretisation import Discretisation
from pde_solvers.volumes.linear import LARGEST_DIRECT_3D
from pde_solvers.volumes.steady import PseudoTime, SteadyBalance

_LONGEST_MARCH = 40_000
"""The unknowns up to which a steady solve marches in pseudo-time before it tries Newton."""

_SHIFT = 1e-2
"""Diffusivities are read this share of a field's size off the state, where they may vanish."""


class SteadyStates:
    """What a `Family` offers for a steady problem, whose channels are its fields."""

    def __init__(self, volumes: Discretisation) -> None:
        self._volumes, self._problem = volumes, volumes.problem
        self._latest: tuple[Tensor, SteadyBalance] | None = None

    def find(self, cells: Cells, guess: Tensor | None, options: Options) -> Work[Tensor]:
        start = self._guess(cells, guess, options)
        balance = self._balance(start, options)
        if guess is not None and not self._problem.is_linear:
            with contextlib.suppress(Diverged):
                return self._found(balance, (yield from balance.root(start)))
        pseudo = None if self._problem.is_linear else self._pseudo_time(start, options)
        if pseudo is None or balance.floating:
            return self._found(balance, (yield from balance.root(start)))
        marches = start.numel() <= (_LONGEST_MARCH if len(cells) < 3 else LARGEST_DIRECT_3D)
        state = yield from balance.stable_root(start, pseudo, marches or bool(self._problem.guess))
        return self._found(balance, state)

    def softest(self, state: Tensor, options: Options) -> float | None:
        pseudo = self._pseudo_time(state, options)
        return self._balance(state, options).softest(state, pseudo) if pseudo else None

    def remarks(self, state: Tensor, options: Options) -> tuple[str, ...]:
        if (
            self._problem.is_linear
            or len(self._problem.fields) > 1
            or self._problem.floating_fields
        ):
            return ()
        pseudo = self._pseudo_time(state, options)
        if pseudo is None or self._balance(state, options).is_stable(state, pseudo):
            return ()
        return ("If this is a diffusion, its state is unstable, and time led to no stable one.",)

    def _guess(self, cells: Cells, coarser: Tensor | None, options: Options) -> Tensor:
        """The result on another grid, the file's guess, or else the mean of the walls' values."""
        start = torch.zeros(1, len(self._problem.fields), *cells, dtype=torch.float64)
        rates, floating = self._volumes.rates_for(start, options), self._problem.floating_fields
        for channel, field in enumerate(self._problem.fields):
            levels = [part for wall in rates.walls.values() for part in wall.levels(field, 0.0)]
            if coarser is not None and field not in floating and not self._problem.is_linear:
                points = torch.cartesian_prod(*rates.grid.centres).view(-1, len(cells))
                solution = self._volumes.solution(coarser, 0.0, options)
                (values,) = solution.partials(points, [partial(field)]).values()
                start[0, channel] = values.view(cells)
            elif field in self._problem.guess:
                given = Pointwise([self._problem.guess[field]]).on(
                    rates.grid, rates.grid.centres, options
                )
                start[:, channel] = given({}, 0.0)[0]
            elif sum(map(len, levels)):
                start[0, channel] = torch.cat(levels).mean()
        return start

    def _balance(self, state: Tensor, options: Options) -> SteadyBalance:
        """That of the latest solve, with its factors, if `state` is what that found."""
        if self._latest and self._latest[0].shape == state.shape and self._latest[0].equal(state):
            return self._latest[1]
        self._latest, rate = None, self._volumes.short_of_poles(state, 0.0, options)
        floating = [self._problem.fields.index(field) for field in self._problem.floating_fields]
        return SteadyBalance(
            lambda u: rate(u, 0.0), self._volumes.grid(tuple(state.shape[2:])), floating
        )

    def _found(self, balance: SteadyBalance, state: Tensor) -> Tensor:
        self._latest = state, balance
        return state

    def _pseudo_time(self, state: Tensor, options: Options) -> PseudoTime | None:
        """None unless every field diffuses, which says which way time would run."""
        rates, sizes = self._volumes.rates_for(state, options), self._volumes.sizes
        shifted = state + torch.from_numpy(_SHIFT * sizes).view(-1, *[1] * len(rates.lines))
        entries = self._volumes.linearisation.entries
        spreading = np.zeros((2, len(self._problem.fields)))
        slopes = self._volumes.slopes(rates, options)(shifted, 0.0)
        for (row, column, symbol), slope in zip(entries, slopes, strict=True):
            if row == column and symbol.axes == 2 * symbol.axes[:1] != "":
                rate = float(slope.nanmean()) / rates.lines[symbol.axes[0]].axis.length ** 2
                spreading[:, row] += rate, abs(rate)
        if not (spreading[1].all() and np.allclose(abs(spreading[0]) / spreading[1], 1)):
            return None
        return PseudoTime(np.sign(spreading[0]), 1 / spreading[1].min(), sizes)
