"""The steady state that time would reach, by marching in pseudo-time and then Newton's method."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core import Diverged
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.jacobian import cell_jacobian
from pde_solvers.stepping import Work
from pde_solvers.volumes.implicit import Integrator, Ranges
from pde_solvers.volumes.linear import Jacobian

Residual = Callable[[Tensor], Tensor]

_CONVERGED, _STALLED = 1e-7, 1e-4
"""Of an update. Beside a large offset, round-off may stop it short of the first."""

_NEWTON_STEPS, _HALVINGS = 60, 30
_KEPT_FACTORS = 0.1
"""The same factors serve again while they shrink the update to this share."""

_PSEUDO_STEPS, _PSEUDO_TOLERANCE = 600, 1e-3
_PSEUDO_DURATION = 1e6
"""In times that diffusion takes to cross the box: enough for a Biot number of 1e-6."""

_NUDGE = 0.02
_WIGGLE = 0.05
"""The share by which central differences may undershoot a positive response."""


@attrs.frozen(eq=False)
class PseudoTime:
    """Makes uₜ = signs · residual(u) diffuse forwards. Each array is `(channels,)`."""

    signs: Floats
    crossing: float
    """The time that diffusion takes to cross the box."""
    sizes: Floats


@attrs.define(eq=False, slots=False)
class SteadyBalance:
    """residual(u) = 0 for states `(1, channels, *cells)`. It is NaN beyond a pole."""

    residual: Residual
    grid: Grid
    floating: Sequence[int]
    """The channels with no level, which get a mean of zero."""
    _latest: tuple[Jacobian, Residual] | None = attrs.field(default=None, init=False)

    def root(self, guess: Tensor) -> Work[Tensor]:
        """The one that Newton's method finds from `guess`."""
        volumes = self.grid.volumes
        pinned = torch.zeros_like(guess, dtype=torch.bool)
        pinned.flatten(1)[
            0, [c * volumes.numel() + int(volumes.argmax()) for c in self.floating]
        ] = True
        # The equations of a field with no level are one too many, so one makes way for a level.
        state = yield from self._newton(
            lambda u: torch.where(pinned, u - guess, self.residual(u)), guess
        )
        left, load = (
            (self.residual(u) * volumes).abs()[0].reshape(len(u[0]), -1).sum(1)
            for u in (state, 0 * guess)
        )
        for channel in self.floating:
            if left[channel] > max(1e-2, 4 / min(self.grid.cells, default=1) ** 2) * load[channel]:
                raise Diverged(
                    "There is no steady state: with no condition on its level, what enters a field"
                    " through its sources and walls must add up to zero."
                )
            state[0, channel] -= (state[0, channel] * volumes).sum() / volumes.sum()
        return state

    def stable_root(self, start: Tensor, pseudo: PseudoTime, march_first: bool) -> Work[Tensor]:
        """If time leads to none, as for a wave equation, any root."""
        try:
            state = yield from self._settled(start, pseudo) if march_first else self.root(start)
        except Diverged:
            state = yield from self.root(start) if march_first else self._settled(start, pseudo)
        if self.is_stable(state, pseudo):
            return state
        # A growing mode takes a nudge away, and otherwise the nudge fades.
        spreads = np.ptp(state.reshape(len(pseudo.sizes), -1).numpy(), axis=1)
        sizes = torch.from_numpy(np.where(spreads > 1e-6 * pseudo.sizes, spreads, pseudo.sizes))
        for sign in (1, -1):
            with contextlib.suppress(Diverged):
                nudge = sign * _NUDGE * _by_channel(sizes, state) * self._ramp
                return (yield from self._settled(state + nudge, pseudo))
        return state

    def is_stable(self, state: Tensor, pseudo: PseudoTime) -> bool | None:
        """One field is stable just if a steady supply raises it everywhere. None for several."""
        if state.shape[1] > 1:
            return None
        jacobian, inverse = self._linearised(state)
        sign = float(pseudo.signs[0])
        return _only_decays(jacobian, sign) or _is_positive(inverse(sign * torch.ones_like(state)))

    def softest(self, state: Tensor, pseudo: PseudoTime) -> float | None:
        """About the least size of an eigenvalue, unless none can be zero.

        On a grid a singular problem is only nearly so, and this then shrinks with the cells.
        """
        jacobian, inverse = self._linearised(state)
        if self.floating or (state.shape[1] == 1 and _only_decays(jacobian, pseudo.signs[0])):
            return None
        mode, length = self._ramp.expand_as(state), 1.0
        for _ in range(4):
            mode = inverse(mode / length)
            length = float((mode.square() * self.grid.volumes).sum().sqrt())
        return 1 / length

    @functools.cached_property
    def _ramp(self) -> Tensor:
        """Positive, smooth, and with no symmetry that a mode could hide behind."""
        ramp = torch.ones(self.grid.cells, dtype=torch.float64)
        for index, axis in enumerate(self.grid.axes):
            ramp = ramp * self.grid.along(
                index, ((axis.centres - axis.faces[-1]) / axis.length).exp()
            )
        return ramp

    def _settled(self, start: Tensor, pseudo: PseudoTime) -> Work[Tensor]:
        signs = _by_channel(torch.from_numpy(pseudo.signs), start)
        march = Integrator(
            lambda u, _: signs * self.residual(u),
            self.grid,
            start,
            Ranges.at(start, pseudo.sizes / _PSEUDO_TOLERANCE),
            _PSEUDO_TOLERANCE,
            _PSEUDO_DURATION * pseudo.crossing,
            _PSEUDO_TOLERANCE * pseudo.crossing,
        )
        with contextlib.suppress(Diverged):
            for _ in range(_PSEUDO_STEPS):
                march.step()
                yield
                if march.done:
                    return (yield from self.root(march.state))
        raise Diverged("Neither Newton's method nor time found a steady state. There may be none.")

    def _linearised(self, state: Tensor) -> tuple[Jacobian, Residual]:
        """That of Newton's last step, which was taken next to its root."""
        return self._latest or self._factorise(self.residual, state)

    def _factorise(self, residual: Residual, state: Tensor) -> tuple[Jacobian, Residual]:
        jacobian = Jacobian(cell_jacobian(residual, state, self.grid), self.grid)
        solve = jacobian.inverse()

        def inverse(right: Tensor) -> Tensor:
            if not right.isfinite().all():
                return right
            return torch.from_numpy(solve(right.flatten().numpy())).view_as(right)

        self._latest = jacobian, inverse
        return self._latest

    def _newton(self, residual: Residual, state: Tensor) -> Work[Tensor]:
        update = None
        for _ in range(_NEWTON_STEPS):
            if fresh := update is None:
                inverse = self._factorise(residual, state)[1]
                yield
                update = inverse(residual(state))
            assert update is not None
            whole = state + update
            scale = (whole - _means(whole)).abs() + 1e-8 * whole.abs() + 1e-9 * update.abs()
            scale = _means(scale).clamp(min=1e-300)
            size = _rms(update / scale)
            # Damp until the next update would be smaller: a test that needs no units.
            for halvings in range(_HALVINGS if fresh else 1):
                yield
                trial: Tensor = state + update / 2**halvings
                following: Tensor = inverse(residual(trial))
                if (remaining := _rms(following / scale)) < _CONVERGED:
                    return trial + following
                if fresh and size / 2 < remaining < _STALLED:
                    return trial
                if remaining < size:
                    state = trial
                    break
            else:
                if fresh:
                    break
            update = following if remaining < _KEPT_FACTORS * size else None
        raise Diverged("Newton's method found no steady state. There may be none, or many.")


def _only_decays(jacobian: Jacobian, sign: float) -> bool:
    """By the maximum principle, if raising the field everywhere adds to its rate nowhere."""
    matrix = jacobian.matrix
    return bool((sign * matrix.sum(axis=1) <= 1e-13 * abs(matrix.diagonal())).all())


def _is_positive(response: Tensor) -> bool:
    return bool(response.min() > -_WIGGLE * response.max())


def _by_channel(values: Tensor, state: Tensor) -> Tensor:
    return values.reshape(1, -1, *[1] * (state.ndim - 2))


def _means(state: Tensor) -> Tensor:
    return _by_channel(state.reshape(*state.shape[:2], -1).mean(2), state)


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
