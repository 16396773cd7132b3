"""A problem at two resolutions: the coarse solver to correct, and the fine one to learn from."""

import copy
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs
import sympy
import torch
from torch import Tensor

from inc_hybrid.hybrid.defaults import filled_settings
from inc_hybrid.hybrid.settings import HybridSettings
from inc_hybrid.networks.corrector import NETWORKS, Corrector
from pde_core import Diverged, Partial, Problem, ProblemError, coordinate
from pde_core.runtime.settings import check_device, read_settings
from pde_core.terms import divergence_form
from pde_solvers.evolution import read_evolution
from pde_solvers.simulation.choice import choose_family
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.simulation.settings import SimulateSettings, read_cells
from pde_solvers.stepping import Cells, Draws, Options, Staggered, Stepper, advance, projected
from pde_solvers.wrapping import Substepped, quickest

Steps = TypeVar("Steps", float, Tensor)

_RECHECK = 10
"""Coarse steps between two looks at the fine solver's stable step."""
_WORTH_A_GRAPH = 20
"""Steps. Recording one as a CUDA graph takes four, and waits for the device."""


def seeded(*purpose: object) -> torch.Generator:
    """Generators for different purposes are independent, so that test starts are never seen."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7], "little"))


class Testbed:
    """`settings` has its defaults filled in, to suit a budget of `seconds` if there is one."""

    __test__ = False

    def __init__(self, problem: Problem, seconds: float | None = None) -> None:
        self.problem, domain = problem, problem.domain
        given = read_settings(HybridSettings, "hybrid", problem.settings["hybrid"])
        if not (domain.timed and domain.space):
            raise ProblemError("a corrector needs a problem in both space and time")
        check_device(given.device, "hybrid.device")
        simulate = read_settings(SimulateSettings, "simulate", problem.settings["simulate"])
        self.family = choose_family(problem, simulate.solver, simulate.stretch)
        self.settings = given = filled_settings(problem, self.family, given, seconds)
        self.cells, self.fine_cells = (
            read_cells(cells or (), len(domain.space)) for cells in (given.cells, given.fine_cells)
        )
        self.grid, self.dt = self.family.grid(self.cells), given.dt or 0.0
        self.dtype = torch.float32 if given.precision == "float32" else torch.float64
        self.start, self.end = domain.bounds["t"]
        self.steps = sum(Schedule.dividing((self.start, self.end), 1, self.dt).ticks)
        self._laws = [each.residual for each in problem.equations]
        self._laws += [each.residual for each in problem.conditions if not each.place.initial]
        symbols = [symbol for draw in problem.random.values() for symbol in draw.symbols]
        self.forced = any(law.has(*symbols) for law in self._laws)
        self.timed = any(law.has(coordinate("t")) for law in self._laws)
        self._steppers: dict[object, Stepper] = {}

    def subdivided(self, parts: int) -> "Testbed":
        """For plain runs in float64 and without compiling, with each step cut into `parts`."""
        given, other = self.settings, copy.copy(self)
        longest = (given.fine_dt or self.dt / given.substeps) / parts
        other.settings = attrs.evolve(given, compile=False, fine_dt=longest)
        other.dt, other.dtype, other._steppers = self.dt / parts, torch.float64, {}
        return other

    def time(self, steps: Steps) -> Steps:
        """After so many coarse steps."""
        return self.start + self.dt * (steps.double() if isinstance(steps, Tensor) else steps)

    def options(self, draws: Draws, order: int | None) -> Options:
        return Options(order, draws, self.dtype, self.settings.device)

    def stepper(
        self, cells: Cells, dt: float, order: int | None, draws: Draws, brief: bool = False
    ) -> Stepper:
        """Random forcing takes a new one for each `draws`. If `brief`, it serves few steps."""
        key = (cells, dt, order)
        if self.forced or key not in self._steppers:
            options = self.options(draws if self.forced else {}, order)
            stepper = self.family.stepper(cells, dt, options)
            if self.forced and brief and options.device.type != "cpu":
                return stepper  # a graph would be recorded and dropped
            self._steppers[key] = quickest(stepper, options.device, bool(self.settings.compile))
        return self._steppers[key]

    def coarse(self, draws: Draws, order: int | None = None, brief: bool = False) -> Stepper:
        count = self.settings.substeps
        inner = self.stepper(
            self.cells, self.dt / count, order or self.settings.order, draws, brief
        )
        return Substepped(inner, count)

    def admissible(self, state: Tensor, draws: Draws) -> Tensor:
        """The nearest start `(batch, channels, *cells)` that a solver can hold."""
        options = Options(None, draws, state.dtype, state.device)
        stepper = self.family.stepper(tuple(state.shape[2:]), self.dt, options)
        return projected(stepper, state, self.start)

    def nodes(self, cells: Cells, channel: int) -> list[Tensor]:
        """Along each axis, where the entries of a channel lie."""
        staggered = channel if isinstance(self.family, Staggered) else -1
        axes = enumerate(self.family.grid(cells).axes)
        return [axis.faces[:-1] if a == staggered else axis.centres for a, axis in axes]

    def corrector(self) -> Corrector:
        """Untrained, and the same for every mode."""
        given = self.settings
        sizes = given.width, given.depth, given.embedding or 0
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(given.seed)
            made = Corrector(NETWORKS[given.network], self.grid, self._conserved(), *sizes)
        return made.to(given.device)

    def signature(self) -> dict[str, str]:
        """What a corrector is trained for."""
        given, domain = self.settings, self.problem.domain
        places = [each.place.name for each in self.problem.conditions if not each.place.initial]
        space = {key: value for key, value in self.problem.document["domain"].items() if key != "t"}
        return {
            "equations or conditions": repr([*map(sympy.srepr, self._laws), places]),
            "domain": repr([space, self.problem.document.get("shapes"), domain.volume]),
            "grid": repr([axis.faces.tolist() for axis in self.grid.axes]),
            "step": repr([self.dt, given.order, self.family.description]),
            "substeps": repr(given.substeps),
            "network": repr([given.network, given.width, given.depth, given.flux]),
            "embedding": repr(given.embedding),
        }

    def fine(
        self, state: Tensor, draws: Draws, strides: Sequence[int], start: float | None = None
    ) -> Iterator[Tensor]:
        """The fine solver's states after each stride of coarse steps, on the grid of `state`.

        It takes as many steps for each coarse one as `fine_dt` and its stability ask for.
        """
        cells, order = tuple(state.shape[2:]), self.settings.fine_order
        start, done, parts = self.start if start is None else start, 0, 0
        for stride in strides:
            goal = done + stride
            while done < goal:
                time = start + done * self.dt
                if done % _RECHECK == 0 and (needed := self._parts(state, time, draws)) > parts:
                    parts, brief = needed, needed * sum(strides) < _WORTH_A_GRAPH
                    stepper = self.stepper(cells, self.dt / parts, order, draws, brief)
                steps = min(goal - done, _RECHECK - done % _RECHECK)
                state, done = advance(stepper, state, time, steps * parts), done + steps
            yield state

    def _parts(self, state: Tensor, time: float, draws: Draws) -> int:
        given = self.settings
        stable = self.family.stable_dt(state, time, self.options(draws, given.fine_order))
        if not (state.isfinite().all() and stable > 1e-5 * self.dt):
            raise Diverged(f"The fine solver blew up at t = {time:.6g}. Lower hybrid.fine_dt.")
        longest = given.fine_dt or self.dt / given.substeps
        return math.ceil(self.dt / min(longest, stable) - 1e-9)

    def _conserved(self) -> list[bool]:
        """Whether each channel's rate is a divergence, but for a given source."""
        domain, count = self.problem.domain, len(self.family.channels)
        if not self.settings.flux or domain.axisymmetric:
            return [False] * count
        if self.problem.flow:
            # Obstacles and outlets take up momentum, at a rate that a coarse grid gets wrong.
            return [domain.is_box and bool(domain.periodic)] * count
        return [
            all(
                term.axes
                or not term.body.has(Partial)
                or (isinstance(term.body, Partial) and term.body.axes)
                for term in divergence_form(rate, domain.space)
            )
            for rate in read_evolution(self.problem).rates
        ]
