"""A problem at two resolutions: the coarse solver to correct, and the fine one to learn from."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import torch
from torch import Tensor

from inc_hybrid.hybrid.cases import Cases, Values
from inc_hybrid.hybrid.defaults import filled_settings
from inc_hybrid.hybrid.settings import HybridSettings
from inc_hybrid.hybrid.surroundings import Seen, surroundings
from inc_hybrid.networks.corrector import NETWORKS, Corrector
from pde_core import Diverged, Partial, Problem, ProblemError, coordinate, located
from pde_core.runtime.settings import check_device, read_settings
from pde_core.terms import divergence_form
from pde_solvers.evolution import read_evolution
from pde_solvers.grids.pointwise import Pointwise
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.simulation.settings import read_cells
from pde_solvers.stepping import Cells, Draws, Options, Staggered, Stepper, advance, projected
from pde_solvers.wrapping import Substepped, native, quickest

Steps = TypeVar("Steps", float, Tensor)

_RECHECK = 10
"""Coarse steps between two looks at the fine solver's stable step. It looks sooner at first, as a
start from rest says little of what follows."""
_RELAXED = 0.8
"""The fine solver lengthens its steps once it needs no more than this share of them."""
_WORTH_A_GRAPH = 20
"""Steps. Recording one as a CUDA graph takes four, and waits for the device."""
_WORTH_A_LIBRARY = 2.0
"""Nominal seconds. It takes longer to build, but a flow's is in the cache from the training."""


def seeded(*purpose: object) -> torch.Generator:
    """Generators for different purposes are independent, so that test starts are never seen."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7], "little"))


class Testbed:
    """`settings` has its defaults filled in, to suit a budget of `seconds` if there is one.

    `stated` may have `[parameters]`. `problem` and the solvers are at the `values` of those.
    """

    __test__ = False

    def __init__(self, problem: Problem, seconds: float | None = None) -> None:
        self.stated, domain = problem, problem.domain
        given = read_settings(HybridSettings, "hybrid", problem.settings["hybrid"])
        if not (domain.timed and domain.space):
            raise ProblemError("a corrector needs a problem in both space and time")
        check_device(given.device, "hybrid.device")
        self.cases = Cases(problem)
        self.settings = given = filled_settings(self.cases, given, seconds)
        self.cells, self.fine_cells = (
            read_cells(cells or (), len(domain.space)) for cells in (given.cells, given.fine_cells)
        )
        self.dt = given.dt or 0.0
        self.dtype = torch.float32 if given.precision == "float32" else torch.float64
        self.start, self.end = domain.bounds["t"]
        self.steps = sum(Schedule.dividing((self.start, self.end), 1, self.dt).ticks)
        self.laws = [each.residual for each in problem.equations]
        self.laws += [each.residual for each in problem.conditions if not each.place.initial]
        symbols = [symbol for draw in problem.random.values() for symbol in draw.symbols]
        self.forced = any(law.has(*symbols) for law in self.laws)
        self.timed = any(law.has(coordinate("t")) for law in self.laws)
        if given.stagger and self.timed:
            raise ProblemError("hybrid.stagger: terms depend on time, so all must start together")
        self._take(self.cases.read(given.at or {}))

    def at(self, values: Values) -> "Testbed":
        """The same, with other values of the parameters."""
        if values == self.values:
            return self
        other = copy.copy(self)
        other._take(values)
        return other

    def _take(self, values: Values) -> None:
        self._case = case = self.cases.at(values)
        self.values, self.problem, self.family = case.values, case.problem, case.family
        self.grid = self.family.grid(self.cells)
        self.scored = self._scored()
        """`(*cells)`: 1 where errors count, and else 0."""
        self._steppers: dict[object, Stepper] = {}

    def changed(self, **settings: Any) -> "Testbed":
        """With other settings of its plain solvers."""
        other = copy.copy(self)
        other.settings, other._steppers = attrs.evolve(self.settings, **settings), {}
        return other

    def for_one_run(self, cells: Cells, duration: float) -> "Testbed":
        """Without compiling, if a plain run of so long would not repay a library."""
        step = self.longest_fine_step
        brief = duration / step * self.family.cost(cells, step) < _WORTH_A_LIBRARY
        return self.changed(compile=False) if brief else self

    def subdivided(self, parts: int) -> "Testbed":
        """For plain runs in float64 and without compiling, with each step cut into `parts`."""
        other = self.changed(compile=False, fine_dt=self.longest_fine_step / parts)
        other.dt, other.dtype = self.dt / parts, torch.float64
        return other

    @property
    def longest_fine_step(self) -> float:
        return self.settings.fine_dt or self.dt / self.settings.substeps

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
            if options.device.type == "cpu":
                stepper = native(stepper) if self.settings.compile else stepper
            elif not (self.forced and brief):  # or a graph would be recorded and dropped
                stepper = quickest(stepper, options.device, False)
            self._steppers[key] = stepper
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

    def surroundings(self, draws: Draws) -> Seen:
        options = self.options(draws if self.forced else {}, None)
        return surroundings(self.cases, self._case, self.cells, self.settings.informed, options)

    def corrector(self) -> Corrector:
        """Untrained, and the same for every mode and case."""
        given = self.settings
        seen = self.surroundings(self.problem.one_draw())(self.start)
        sizes = given.width, given.depth, given.embedding or 0
        shape = seen, given.patch, getattr(torch, given.network_precision)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(given.seed)
            made = Corrector(NETWORKS[given.network], self.grid, self._conserved(), *sizes, *shape)
        return made.to(given.device)

    def fine(
        self,
        state: Tensor,
        draws: Draws,
        strides: Sequence[int],
        start: float | None = None,
        advance: Callable[[Stepper, Tensor, float, int], Tensor] = advance,
    ) -> Iterator[Tensor]:
        """The fine solver's states after each stride of coarse steps, on the grid of `state`.

        It takes as many steps for each coarse one as `fine_dt` and its stability ask for.
        """
        cells, order = tuple(state.shape[2:]), self.settings.fine_order
        start, done, look, parts = self.start if start is None else start, 0, 0, 0
        for stride in strides:
            goal = done + stride
            while done < goal:
                time = start + done * self.dt
                if done == look:
                    needed = self.fine_parts(state, time, draws)
                    look += min(max(done, 1), _RECHECK - done % _RECHECK)
                if not _RELAXED * parts < needed <= parts:
                    parts, brief = needed, needed * sum(strides) < _WORTH_A_GRAPH
                    stepper = self.stepper(cells, self.dt / parts, order, draws, brief)
                steps = min(goal, look) - done
                state, done = advance(stepper, state, time, steps * parts), done + steps
            yield state

    def fine_parts(self, state: Tensor, time: float, draws: Draws) -> int:
        """The steps of the fine solver in one coarse step from `state`."""
        stable = self.family.stable_dt(state, time, self.options(draws, self.settings.fine_order))
        if not (state.isfinite().all() and stable > 1e-5 * self.dt):
            raise Diverged(f"The fine solver blew up at t = {time:.6g}. Lower hybrid.fine_dt.")
        return math.ceil(self.dt / min(self.longest_fine_step, stable) - 1e-9)

    def _scored(self) -> Tensor:
        if self.settings.scored is None:
            return torch.ones(self.cells, dtype=torch.float64)
        with located("hybrid.scored"):
            test = self.problem.scope.indicator(self.settings.scored)
            if not test.free_symbols <= {*map(coordinate, self.problem.domain.space)}:
                raise ProblemError("it may depend on the position only")
            (mask,) = Pointwise([test]).on(self.grid, self.grid.centres, Options())({}, self.start)
            if not mask.any():
                raise ProblemError("it holds in no cell")
        return mask.expand(self.cells)

    def _conserved(self) -> list[bool]:
        """Whether each channel's rate is a divergence, but for a given source."""
        domain, count = self.stated.domain, len(self.family.channels)
        if not self.settings.flux or domain.axisymmetric:
            return [False] * count
        if self.stated.flow:
            # Obstacles and outlets take up momentum, at a rate that a coarse grid gets wrong.
            return [domain.is_box and bool(domain.periodic)] * count
        return [
            all(
                term.axes
                or not term.body.has(Partial)
                or (isinstance(term.body, Partial) and term.body.axes)
                for term in divergence_form(rate, domain.space)
            )
            for rate in read_evolution(self.cases.general.problem).rates
        ]
