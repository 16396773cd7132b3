"""The whole of `hybrid train`: make the data, train each mode, and roll the first one out."""

import functools
import math
from collections.abc import Callable, Generator, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch import Tensor

from inc_hybrid.correction import Mode
from inc_hybrid.hybrid.fitting import Fit, OptimizerFactory, require_room
from inc_hybrid.hybrid.losses import block_size
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.statistics import stated_profiles
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained, extremes, signature
from inc_hybrid.hybrid.trajectories import Block, Trajectories, generate, horizon_steps, split
from inc_hybrid.hybrid.user_data import adopted, for_training
from pde_core import Assessment, ProblemError, Solution
from pde_core.ranks import ALONE, Ranks

DEFAULT_STEPS = 2000
_DATA_SHARE, _TRAINING_SHARE = 0.4, 0.93
"""Of a time budget: where the data are cut short, and where the roll-out begins."""


class Training:
    """A `Run`. The data and the frames go to `store`. A fifth of the starts are for validation."""

    threads = 1

    def __init__(
        self,
        testbed: Testbed,
        store: MutableMapping[str, Tensor] | None = None,
        optimizer: OptimizerFactory = torch.optim.Adam,
        data: Callable[[], Sequence[Tensor]] | None = None,
        timed: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        """`data` gives sets of the user's own trajectories. If `timed`, `spent` ends training."""
        self._ranks = ranks
        self.testbed, self._optimizer, self._data = testbed, optimizer, data
        self._store = {} if store is None else store
        given = testbed.settings
        self._length = given.steps or (math.inf if timed else DEFAULT_STEPS)
        stated_profiles(testbed, testbed.cells)
        if data is None:
            horizon_steps(testbed)
        elif testbed.forced:
            raise ProblemError("hybrid.data: the [random] values of these trajectories are unknown")
        self._rollout = Rollout(testbed, lambda: (self.trained, None), self._store)
        self._making: Generator[float, None, Tensor] | None = None
        self._made = 0.0
        self._fit: Fit | None = None
        self._weights: dict[Mode, Mapping[str, Any]] = {}
        self._errors: dict[Mode, Tensor] = {}
        self._has_data, self._began, self._share, self.steps = False, 0.0, 0.0, 0

    @property
    def done(self) -> bool:
        return self._rollout.done

    @property
    def progress(self) -> float:
        trained = (len(self._weights) + self._share) / len(self.testbed.settings.modes)
        return (
            0.2 * max(self._made, self._has_data) + 0.75 * trained + 0.05 * self._rollout.progress
        )

    @property
    def choices(self) -> Sequence[str]:
        testbed = self.testbed
        count = sum(parameter.numel() for parameter in testbed.corrector().parameters())
        fine = f"the same solver on {' × '.join(map(str, testbed.fine_cells))} cells"
        source = "the given trajectories" if self._data else fine
        network = (
            f"Network: {testbed.settings.network}, {count} parameters, learning from {source}."
        )
        ranges = [f"{name} from {a:g} to {b:g}" for name, (a, b) in testbed.cases.ranges.items()]
        learned = f"Parameters: {', '.join(ranges)}, in {testbed.settings.cases} cases."
        return [*self._rollout.choices, network, *([learned] if ranges else [])]

    @property
    def has_weights(self) -> bool:
        """Whether every mode is trained. The roll-out may be still to come."""
        return len(self._weights) == len(self.testbed.settings.modes)

    @property
    def trained(self) -> Trained:
        if not self.has_weights:
            raise ProblemError("the training has not finished. Carry on with `corrix resume`.")
        if self._rollout.trained is not None:
            return self._rollout.trained
        covered = extremes(self._splits[0].states.flatten(0, 1)).double()
        return Trained(signature(self.testbed), self._weights, self._errors, covered)

    @property
    def values(self) -> Mapping[str, float]:
        """Those of the parameters in the roll-out."""
        return self.testbed.values

    def data_for(self, other: Testbed) -> Tensor:
        """This run's trajectories, for the same problem and grid, and a multiple of the step."""
        own, theirs, stride = signature(self.testbed), signature(other), other.dt / self.testbed.dt
        parts = "parameters", "equations or conditions", "domain", "grid"
        if any(own[part] != theirs[part] for part in parts) or not math.isclose(
            stride, round(stride)
        ):
            raise ProblemError("its data are of other equations, or another grid or hybrid.dt")
        counts = {
            (each.settings.cases, each.settings.trajectories) for each in (self.testbed, other)
        }
        if other.cases.ranges and len(counts) > 1:
            raise ProblemError("its data are of other hybrid.cases or hybrid.trajectories")
        return torch.cat([each.states[:, :: round(stride)] for each in self._splits])

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        modes = self.testbed.settings.modes
        if not self._has_data:
            self._began = spent
            self._make_data()
            return {}
        if not (left := len(modes) - len(self._weights)):
            return self._rollout.step()
        fit = self._fit = self._fit or self._new_fit()
        allowance = (_TRAINING_SHARE - self._began) / left
        by_time = (spent - self._began) / allowance if allowance > 0 else 1
        self._share = min(max((fit.steps + 1) / self._length, by_time), 1)
        row = fit.step(self._share)
        self.steps += 1
        if self._share == 1:
            fit.corrector.load_state_dict(fit.best)
            self._weights[fit.mode], self._errors[fit.mode] = dict(fit.best), self._validated(fit)
            self._fit, self._began, self._share = None, spent, 0.0
        return row

    def run(self) -> "Training":
        while not self.done:
            self.step()
        return self

    def solution(self) -> Solution:
        return self._rollout.solution()

    def end_for(self, other: Testbed) -> Tensor:
        return self._rollout.end_for(other)

    def assess(self) -> Assessment:
        return self._rollout.assess()

    def state_dict(self) -> dict[str, Any]:
        return {
            "fit": self._fit and self._fit.state_dict(),
            "weights": self._weights,
            "errors": self._errors,
            "rollout": self._rollout.state_dict(),
            "counts": [self._has_data, self._began, self._share, self.steps],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._weights, self._errors = dict(state["weights"]), dict(state["errors"])
        self._has_data, self._began, self._share, self.steps = state["counts"]
        self._rollout.load_state_dict(state["rollout"])
        self._fit = state["fit"] and self._new_fit()
        if self._fit:
            self._fit.load_state_dict(state["fit"])

    def _make_data(self) -> None:
        if self._making is None and "data" not in self._store:
            require_room(self.testbed)
            self._making = generate(self.testbed, self._store, self._ranks, self._is_late)
        if self._making and self._data:
            sets = [adopted(self.testbed, states) for states in self._ranks.fetched(self._data)]
            self._store["data"] = for_training(self.testbed, sets).cpu()
        elif self._making:
            try:
                self._made = next(self._making)
                return
            except StopIteration as finished:
                self._store["data"] = finished.value
        for name in [name for name in self._store if name.startswith("data-")]:
            del self._store[name]
        self._has_data = True

    def _is_late(self) -> bool:
        return self._began > _DATA_SHARE

    @functools.cached_property
    def _splits(self) -> tuple[Trajectories, ...]:
        try:
            states = self._store["data"].to(self.testbed.settings.device, self.testbed.dtype)
        except KeyError:
            raise ProblemError("the run has lost its training data") from None
        return split(self.testbed, states)

    def _new_fit(self) -> Fit:
        mode = self.testbed.settings.modes[len(self._weights)]
        return Fit(self.testbed, mode, self._splits, self._optimizer, self._ranks)

    @torch.no_grad()
    def _validated(self, fit: Fit) -> Tensor:
        """For each step, the error so far of the worst channel, on the worst validation start."""
        testbed, validation = self.testbed, self._splits[1]
        if testbed.settings.loss == "statistics":
            return torch.zeros(0)
        blocks = validation.blocks(block_size(testbed))
        return torch.stack([_errors(fit, block, validation) for block in blocks]).amax(0)


def _errors(fit: Fit, block: Block, data: Trajectories) -> Tensor:
    stepper, states = fit.hybrid(block), data.states[list(block.members)]
    (state, *targets), squares = states.unbind(1), []
    for index, target in enumerate(targets):
        state = stepper(state, fit.testbed.time(index))
        squares.append((state - target).square().flatten(2).mean(2).double())
    variances = states.transpose(1, 2).flatten(2).var(2)
    counts = torch.arange(1, len(targets) + 1).to(squares[0])[:, None, None]
    errors = torch.stack(squares).nan_to_num(1e300, 1e300).cumsum(0) / counts
    return torch.where(errors > 0, errors / variances, 0).amax((1, 2)).sqrt().cpu()
