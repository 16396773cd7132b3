"""Equal noise, put into the state or into the right-hand side.

One Euler step turns the two into δu' = (I + Δt J) ε_direct + Δt ε_indirect. So direct errors
dominate by up to 1/Δt + L, where L bounds the Jacobian J and with it the Lyapunov exponents.
"""

import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from inc_hybrid.correction import Corrected, Mode, Step
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.testbed import Testbed, seeded
from pde_core.errors import Diverged
from pde_solvers.stepping import Options, Stepper, advance

_NOISY: tuple[Mode, ...] = ("direct-before", "indirect")
_BLOWN_UP = 1e3
"""In spreads."""
_UNSTABLE = "The plain coarse solver blows up at this step. Lower hybrid.dt."


@attrs.frozen
class Study:
    lipschitz: float
    lyapunov: float
    ratios: dict[float, tuple[float, float]]
    """For each step, the direct error over the indirect one: after one step, and after many."""


def response(stepper: Step, mode: Mode, state: Tensor, time: float, noises: Tensor) -> Tensor:
    """What `noises` `(steps, batch, channels, *cells)`, one in each step, do to a roll-out."""
    clean = state
    for index, noise in enumerate(noises):
        now = time + index * stepper.dt
        state = Corrected(stepper, lambda _: noise, mode)(state, now)  # noqa: B023
        clean = stepper(clean, now, None)
    return state - clean


def study(testbed: Testbed, steps: int = 20) -> Study:
    """On the coarse grid in float64, well into the interval, with the step and its halves."""
    given, step = testbed.settings, testbed.dt / testbed.settings.substeps
    half, lead = testbed.steps * given.substeps // 2, min(testbed.steps // 2, 500 // given.substeps)
    testbed = testbed.for_one_run(testbed.fine_cells, given.spin_up + lead * testbed.dt)
    start, draws = starts(testbed, min(given.batch or 1, 8), "test", given.seed)
    (state,) = testbed.fine(start, draws, [lead])
    state, time = testbed.family.restrict(state, testbed.cells).double(), testbed.time(lead)
    noises = torch.randn(steps, *state.shape, generator=seeded("noise", given.seed))
    noises = noises.to(state) * 1e-6 * state.std()

    def stepper(dt: float) -> Stepper:
        options = Options(given.order, draws, device=given.device)
        return testbed.family.stepper(testbed.cells, dt, options)

    # Filtering leaves a little divergence, which a direct correction would remove with the noise.
    state, time = stepper(step)(state, time), time + step

    def ratio(dt: float, count: int) -> float:
        direct, indirect = (
            response(stepper(dt), mode, state, time, noises[:count]).norm() for mode in _NOISY
        )
        return float(direct / indirect)

    sizes = [step / 2**halvings for halvings in range(4)]
    found = Study(
        _lipschitz(stepper(step * 1e-4), state, time, noises[0]),
        _lyapunov(stepper(step), state, time, noises[0], max(half, 1)),
        {dt: (ratio(dt, 1), ratio(dt, steps)) for dt in sizes},
    )
    if not math.isfinite(found.lipschitz + found.lyapunov + sum(map(sum, found.ratios.values()))):
        raise Diverged(_UNSTABLE)
    return found


@attrs.frozen
class Outcome:
    error: float
    """At the end, against the run with no noise, as a share of the spread."""
    blow_up: float | None
    """The time by which it had blown up, if it did."""


def outcomes(testbed: Testbed, amplitudes: Sequence[float]) -> dict[float, list[Outcome]]:
    """Of direct and of indirect noise in every step of the plain solver, over the interval.

    An amplitude is a share of each field's spread: of the state, or of its rate per unit of time.
    """
    given = testbed.settings
    start, draws = starts(
        testbed.for_one_run(testbed.fine_cells, given.spin_up), 1, "test", given.seed
    )
    duration = (testbed.end - testbed.start) * (1 + len(_NOISY) * len(amplitudes))
    testbed = testbed.for_one_run(testbed.cells, duration)
    start = testbed.family.restrict(start, testbed.cells)
    stepper = testbed.stepper(testbed.cells, testbed.dt / given.substeps, given.order, draws)
    steps = testbed.steps * given.substeps
    clean = advance(stepper, start, testbed.start, steps)
    if not clean.isfinite().all():
        raise Diverged(_UNSTABLE)
    spread = torch.cat([start, clean]).std((0, *range(2, start.ndim)), keepdim=True)

    def outcome(amplitude: float, mode: Mode) -> Outcome:
        state, generator = start, seeded("noise", given.seed)

        def noise(like: Tensor) -> Tensor:
            return amplitude * spread * torch.randn(like.shape, generator=generator).to(like)

        for index in range(steps):
            state = Corrected(stepper, noise, mode)(state, testbed.start + index * stepper.dt)
            if not (state - clean).abs().max() < _BLOWN_UP * spread.max():
                return Outcome(math.inf, testbed.start + (index + 1) * stepper.dt)
        return Outcome(
            float((state - clean).square().mean().sqrt() / spread.square().mean().sqrt()), None
        )

    return {each: [outcome(each, mode) for mode in _NOISY] for each in amplitudes}


def _lipschitz(stepper: Stepper, state: Tensor, time: float, probe: Tensor) -> float:
    """‖J‖₂ by power iteration on JᵀJ, with J from the change over one very short step."""
    state = state.clone().requires_grad_()
    # Twice, so that what a stepper projects away at once does not count as a rate.
    once = stepper(state, time)
    rate, size = (stepper(once, time) - once) / stepper.dt, probe.norm()
    for _ in range(30):
        first, second = (stepper(state.detach() + sign * probe, time) for sign in (1, -1))
        image = (stepper(first, time) - first - stepper(second, time) + second) / (2 * stepper.dt)
        (back,) = torch.autograd.grad(rate, state, image, retain_graph=True)
        probe = back * size / back.norm()
    return float(image.norm() / size)


def _lyapunov(stepper: Stepper, state: Tensor, time: float, probe: Tensor, steps: int) -> float:
    """Benettin's method. The first quarter only lets the perturbation find its direction."""
    stride, size, growths = max(steps // 40, 1), probe.flatten(1).norm(dim=1), []
    shape = (-1, *[1] * (state.ndim - 1))
    for done in range(0, steps, stride):
        now = time + done * stepper.dt
        state, other = (advance(stepper, each, now, stride) for each in (state, state + probe))
        growth = (other - state).flatten(1).norm(dim=1) / size
        probe = (other - state) / growth.view(shape)
        growths.append(growth.log().mean())
    return float(torch.stack(growths[len(growths) // 4 :]).mean()) / (stride * stepper.dt)
