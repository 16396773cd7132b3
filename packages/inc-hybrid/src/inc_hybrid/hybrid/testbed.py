"""A problem at two resolutions: the coarse solver to correct, and the fine one to learn from."""

import hashlib
import math
from collections.abc import Iterator

import attrs
import sympy
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from inc_hybrid.evolution import read_evolution
from inc_hybrid.hybrid.settings import HybridSettings
from inc_hybrid.networks.corrector import NETWORKS, Corrector
from inc_hybrid.networks.layers import padded
from inc_hybrid.simulation.choice import choose_family
from inc_hybrid.simulation.schedule import Schedule
from inc_hybrid.simulation.settings import SimulateSettings, read_cells
from inc_hybrid.stepping import Cells, Draws, Options, Stepper, advance
from inc_hybrid.terms import divergence_form
from pde_core.errors import Diverged, ProblemError
from pde_core.problem import Problem
from pde_core.settings import check_device, read_settings
from pde_core.structure import find_flow
from pde_core.symbols import Partial

_RECHECK = 10
"""Coarse steps between two looks at the fine solver's stable step."""


def seeded(*purpose: object) -> torch.Generator:
    """Generators for different purposes are independent, so that test starts are never seen."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7], "little"))


class Testbed:
    """States are float64. `settings` has every default filled in."""

    __test__ = False

    def __init__(self, problem: Problem) -> None:
        self.problem, domain = problem, problem.domain
        given = read_settings(HybridSettings, "hybrid", problem.settings["hybrid"])
        if not (domain.timed and domain.space):
            raise ProblemError("a corrector needs a problem in both space and time")
        check_device(given.device, "hybrid.device")
        simulate = read_settings(SimulateSettings, "simulate", problem.settings["simulate"])
        self.family = choose_family(problem, simulate.solver, simulate.stretch)
        for key, order in (("order", given.order), ("fine_order", given.fine_order)):
            if order is not None and order not in self.family.orders:
                raise ProblemError(f"hybrid.{key}: this solver has the orders {self.family.orders}")
        if not given.modes or "none" in given.modes or len({*given.modes}) < len(given.modes):
            raise ProblemError("hybrid.modes: name each once, and leave out 'none'")
        count = len(domain.space)
        cells = self.family.first_cells() if given.cells is None else given.cells
        self.cells = read_cells(cells, count, "hybrid.cells")
        fine = tuple(4 * n for n in self.cells) if given.fine_cells is None else given.fine_cells
        self.fine_cells = read_cells(fine, count, "hybrid.fine_cells")
        if any(fine < coarse for fine, coarse in zip(self.fine_cells, self.cells, strict=True)):
            raise ProblemError("hybrid.fine_cells: give at least as many as hybrid.cells")
        self.settings = given
        self.start, self.end = domain.bounds["t"]
        dt = given.dt or self._default_dt()
        self.steps = sum(Schedule.dividing((self.start, self.end), 1, dt).ticks)
        self.dt = dt
        perturbation = (
            0.2 * (not problem.random) if given.perturbation is None else given.perturbation
        )
        self.settings = attrs.evolve(
            given, cells=self.cells, fine_cells=self.fine_cells, dt=dt, perturbation=perturbation
        )
        stated = [each.residual for each in problem.equations]
        stated += [each.residual for each in problem.conditions if not each.place.initial]
        self._laws = stated
        symbols = [symbol for draw in problem.random.values() for symbol in draw.symbols]
        self.forced = any(law.has(*symbols) for law in stated)
        self._steppers: dict[object, Stepper] = {}

    def options(self, draws: Draws, order: int | None) -> Options:
        return Options(order, draws, device=self.settings.device)

    def stepper(self, cells: Cells, dt: float, order: int | None, draws: Draws) -> Stepper:
        key = (cells, dt, order)
        if self.forced or key not in self._steppers:
            self._steppers[key] = self.family.stepper(cells, dt, self.options(draws, order))
        return self._steppers[key]

    def coarse(self, draws: Draws) -> Stepper:
        return self.stepper(self.cells, self.dt, self.settings.order, draws)

    def corrector(self) -> Corrector:
        """Untrained, and the same for every mode."""
        given, grid = self.settings, self.family.grid(self.cells)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(given.seed)
            made = Corrector(
                NETWORKS[given.network], grid, self._conserved(), given.width, given.depth
            )
        return made.to(given.device)

    def signature(self) -> dict[str, str]:
        """What a corrector is trained for."""
        given, domain = self.settings, self.problem.domain
        places = [each.place.name for each in self.problem.conditions if not each.place.initial]
        space = {key: value for key, value in self.problem.document["domain"].items() if key != "t"}
        grid = [axis.faces.tolist() for axis in self.family.grid(self.cells).axes]
        return {
            "equations or conditions": repr([*map(sympy.srepr, self._laws), places]),
            "domain": repr([space, self.problem.document.get("shapes"), domain.volume]),
            "grid": repr(grid),
            "step": repr([self.dt, given.order, self.family.description]),
            "network": repr([given.network, given.width, given.depth, given.flux]),
        }

    def starts(self, count: int, *purpose: object, perturb: bool = True) -> tuple[Tensor, Draws]:
        """`count` states on the fine grid at the first time, and their random values."""
        generator, given = seeded(*purpose), self.settings
        draws = self.problem.drawn(generator, count)
        state = self.family.initial(self.fine_cells, self.options(draws, given.fine_order))
        state = state.expand(count, *state.shape[1:]).clone()
        if perturb and given.perturbation:
            spread = state.std(tuple(range(2, state.ndim)), keepdim=True)
            spread = torch.where(spread > 0, spread, spread.amax(1, keepdim=True))
            if not spread.all():
                raise ProblemError(
                    "hybrid.perturbation: the start is uniform, so noise has no scale. Vary the"
                    " start with [random], or set hybrid.perturbation = 0."
                )
            state += given.perturbation * spread * self._noise(state, generator)
            if project := getattr(
                self.stepper(self.fine_cells, self.dt, None, draws), "project", None
            ):
                state = project(state, self.start)
        if steps := round(given.spin_up / self.dt):
            *_, state = self.fine(state, draws, [steps], self.start - steps * self.dt)
        return state, draws

    def fine(
        self, state: Tensor, draws: Draws, strides: list[int], start: float | None = None
    ) -> Iterator[Tensor]:
        """The fine solver's states after each stride of coarse steps."""
        given = self.settings
        return self.resolved(
            state, draws, strides, given.fine_order, given.fine_dt or self.dt, start
        )

    def resolved(
        self,
        state: Tensor,
        draws: Draws,
        strides: list[int],
        order: int | None,
        longest: float,
        start: float | None = None,
    ) -> Iterator[Tensor]:
        """The same on the grid of `state`, with as many substeps as stability asks for."""
        cells, start, done, parts = (
            tuple(state.shape[2:]),
            self.start if start is None else start,
            0,
            0,
        )
        for stride in strides:
            goal = done + stride
            while done < goal:
                time = start + done * self.dt
                if done % _RECHECK == 0:
                    stable = self.family.stable_dt(state, time, self.options(draws, order))
                    if not (state.isfinite().all() and stable > 1e-5 * self.dt):
                        raise Diverged(
                            f"The fine solver blew up at t = {time:.6g}. Lower hybrid.fine_dt."
                        )
                    if (needed := math.ceil(self.dt / min(longest, stable) - 1e-9)) > parts:
                        parts, stepper = needed, self.stepper(cells, self.dt / needed, order, draws)
                steps = min(goal - done, _RECHECK - done % _RECHECK)
                state, done = advance(stepper, state, time, steps * parts), done + steps
            yield state

    def _default_dt(self) -> float:
        options = self.options(self.problem.drawn(seeded("dt"), 1), self.settings.order)
        stable = self.family.stable_dt(
            self.family.initial(self.cells, options), self.start, options
        )
        span = self.end - self.start
        return span / max(100, math.ceil(2 * span / stable))

    def _noise(self, state: Tensor, generator: torch.Generator) -> Tensor:
        """About four waves along each axis, with a mean of zero and a spread of about one."""
        axes = self.family.grid(self.fine_cells).axes
        knots = torch.randn(*state.shape[:2], *[8] * len(axes), generator=generator).double()
        knots = padded(knots, [4] * len(axes), [axis.periodic for axis in axes])
        mode = ("linear", "bilinear", "trilinear")[len(axes) - 1]
        noise = interpolate(knots, [2 * axis.cells for axis in axes], mode=mode)
        for dim, axis in enumerate(axes, 2):
            noise = noise.narrow(dim, axis.cells // 2, axis.cells)
        return (noise - noise.mean(tuple(range(2, state.ndim)), keepdim=True)).to(state)

    def _conserved(self) -> list[bool]:
        """Whether each channel's rate is a divergence, but for a given source."""
        domain = self.problem.domain
        if not self.settings.flux or domain.axisymmetric or find_flow(self.problem):
            return [False] * len(self.family.channels)
        return [
            all(
                term.axes or not term.body.has(Partial) or getattr(term.body, "axes", "")
                for term in divergence_form(rate, domain.space)
            )
            for rate in read_evolution(self.problem).rates
        ]
