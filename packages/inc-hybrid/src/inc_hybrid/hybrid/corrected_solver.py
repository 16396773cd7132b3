"""The coarse solver of one case with its corrector, as one native library where that can be.

A library takes the weights as an input, and serves every value of the parameters.
"""

import copy
import functools

import torch
from torch import Tensor

from inc_hybrid.correction import Corrected, Mode
from inc_hybrid.hybrid.settings import LOCAL_NETWORKS
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.networks.corrector import Corrector
from inc_hybrid.networks.layers import Convolution
from pde_core import compiling
from pde_solvers.compilation.compiled_loop import CompiledLoop, Keep, shared_library
from pde_solvers.stepping import Draws, Stepper, traceable
from pde_solvers.wrapping import Substepped

MOST_STAGES = 16
"""In one library. Each takes about ten seconds to build, with its gradient."""


class CorrectedSolver:
    """A stepper. After the weights have changed, `refresh` it. Its units must not change.

    With too many stages, or a solver that cannot be traced, the network is a library by itself.
    """

    def __init__(self, testbed: Testbed, corrector: Corrector, mode: Mode, draws: Draws) -> None:
        self._testbed, self._corrector, self._mode, self._draws = testbed, corrector, mode, draws
        self._seen, given = testbed.surroundings(draws), testbed.settings
        self.dt, self.grid = testbed.dt, testbed.grid
        self._whole: CompiledLoop | None = None
        self._alone: CompiledLoop | None = None
        on_cpu = given.device == "cpu"
        if given.compile and on_cpu and given.network in LOCAL_NETWORKS and compiling.available():
            self._alone = CompiledLoop(lambda _, *inputs: self._traced(*inputs), shared_library)
            if plain := self._traceable():
                self._whole = CompiledLoop(functools.partial(self._step, plain), shared_library)
        self.refresh()

    @property
    def order(self) -> int:
        return self._plain.order

    def refresh(self) -> None:
        if self._alone:
            self._weights = torch.cat([each.flatten() for each in self._corrector.parameters()])[
                None
            ]

    def network(self, state: Tensor, time: float | Tensor) -> Tensor:
        """G for `state` `(batch, channels, *cells)`."""
        if self._alone:
            return self._run(self._alone, 1, state, time)
        return self._corrector.forward(state, self._seen(time))

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        if self._whole and source is None:
            return self._run(self._whole, steps, state, time)
        for index in range(steps):
            network = functools.partial(self.network, time=(now := time + index * self.dt))
            state = Corrected(self._plain, network, self._mode)(state, now, source)
        return state

    @functools.cached_property
    def _plain(self) -> Stepper:
        return self._testbed.coarse(self._draws)

    def _traceable(self) -> Stepper | None:
        testbed, count = self._testbed, self._testbed.settings.substeps
        options = testbed.options(self._draws if testbed.forced else {}, testbed.settings.order)
        inner = traceable(testbed.family.stepper(testbed.cells, self.dt / count, options))
        return Substepped(inner, count) if inner and count * inner.order <= MOST_STAGES else None

    def _run(self, loop: CompiledLoop, steps: int, state: Tensor, time: float | Tensor) -> Tensor:
        now = torch.as_tensor(time, dtype=state.dtype).expand(len(state))
        run = loop if self._testbed.forced else loop.by_members
        return run(steps, self.dt, state, now, self._weights)

    def _step(self, plain: Stepper, _: Keep, u: Tensor, time: Tensor, weights: Tensor) -> Tensor:
        network = functools.partial(self._traced, time=time, weights=weights)
        return Corrected(plain, network, self._mode)(u, time).contiguous()

    def _traced(self, state: Tensor, time: Tensor, weights: Tensor) -> Tensor:
        names, like = zip(*self._template.named_parameters(), strict=True)
        pieces = weights[0].split([each.numel() for each in like])
        views = dict(zip(names, map(Tensor.view_as, pieces, like), strict=True))
        source: Tensor = torch.func.functional_call(
            self._template, views, (state, self._seen(time))
        )
        return source.contiguous()

    @functools.cached_property
    def _template(self) -> Corrector:
        template = copy.deepcopy(self._corrector)
        for layer in template.modules():
            if isinstance(layer, Convolution):
                layer.traced = True
        return template
