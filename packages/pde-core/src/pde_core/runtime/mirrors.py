"""The solution and the run of a problem that was reversed in time, in the user's own time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from pde_core.errors import Diverged
from pde_core.running import Assessment, InBoxes, OnGrid, Run, Solution, variables_of
from pde_core.symbols import Partial

_TIMES = ("time", "window")
"""The columns of a history that hold a time."""
_MOMENT = re.compile(r"(?<=\bt = )(-?)(\d+(?:\.\d+)?(?:e[-+]\d+)?)")


def mirrored_points(points: Tensor) -> Tensor:
    """`(..., coordinates)`, whose last column is time."""
    return torch.cat([points[..., :-1], -points[..., -1:]], -1)


def mirrored_text(sentence: str) -> str:
    """With the sign of every "t = 1.5" turned."""
    return _MOMENT.sub(lambda m: m[2] if m[1] or not float(m[2]) else f"-{m[2]}", sentence)


def mirrored(solution: Solution) -> Solution:
    """Its value at t is that of `solution` at −t."""
    if isinstance(solution, _Mirrored):
        return solution.solution
    return _MirroredNetwork(solution) if isinstance(solution, nn.Module) else _Mirrored(solution)


def mirrored_assessment(assessment: Assessment) -> Assessment:
    companions = (attrs.evolve(c, solution=mirrored(c.solution)) for c in assessment.companions)
    return attrs.evolve(
        assessment,
        reasons=tuple(map(mirrored_text, assessment.reasons)),
        doubts=tuple(map(mirrored_text, assessment.doubts)),
        companions=tuple(companions),
    )


class _Mirrored:
    """It has frames or boxes if its `solution` has."""

    def __init__(self, solution: Solution) -> None:
        super().__init__()
        self.solution, self.variables = solution, variables_of(solution)
        if isinstance(solution, OnGrid):
            self.cells, self.times = solution.cells, tuple(0.0 - t for t in solution.times[::-1])
        if isinstance(solution, InBoxes):
            self.boxes = mirrored_points(solution.boxes).sort(0).values

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        found = self.solution.partials(mirrored_points(points), wanted)
        return {symbol: (-1) ** symbol.axes.count("t") * found[symbol] for symbol in wanted}


class _MirroredNetwork(_Mirrored, nn.Module):
    def forward(self, points: Tensor) -> Any:
        assert isinstance(self.solution, nn.Module)
        return self.solution(mirrored_points(points))


@attrs.frozen
class ReversedRun:
    """A `Run` of a problem, made of the `run` of its `reversed_in_time`."""

    run: Run

    @property
    def steps(self) -> int:
        return self.run.steps

    @property
    def progress(self) -> float:
        return self.run.progress

    @property
    def done(self) -> bool:
        return self.run.done

    @property
    def threads(self) -> int:
        return self.run.threads

    @property
    def choices(self) -> Sequence[str]:
        return ["Time runs backwards, from the `final` conditions.", *self.run.choices]

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        try:
            row = self.run.step(spent)
        except Diverged as failure:
            raise Diverged(f"Going backwards in time: {mirrored_text(str(failure))}") from None
        return {key: 0.0 - value if key in _TIMES else value for key, value in row.items()}

    def state_dict(self) -> dict[str, Any]:
        return self.run.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.run.load_state_dict(state)

    def solution(self) -> Solution:
        return mirrored(self.run.solution())

    def assess(self) -> Assessment:
        return mirrored_assessment(self.run.assess())
