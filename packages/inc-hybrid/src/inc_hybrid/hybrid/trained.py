"""What training leaves: weights, what they are for, and how far they can be believed."""

from collections.abc import Mapping
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from inc_hybrid.correction import Mode
from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.testbed import Testbed
from pde_core.errors import ProblemError
from pde_solvers.stepping import Draws


def extremes(states: Tensor) -> Tensor:
    """`(3, channels)` of `(batch, channels, *cells)`: the least, the greatest and the steepest."""
    values = states.transpose(0, 1).flatten(1)
    steps = [states.diff(dim=dim).transpose(0, 1).flatten(1) for dim in range(2, states.ndim)]
    return torch.stack([values.amin(1), values.amax(1), torch.cat(steps, 1).abs().amax(1)]).cpu()


def signature(testbed: Testbed) -> dict[str, str]:
    """What a corrector is trained for."""
    given, stated, middle = testbed.settings, testbed.stated, testbed.cases.middle
    places = [each.place.name for each in stated.conditions if not each.place.initial]
    space = {key: value for key, value in stated.document["domain"].items() if key != "t"}
    walls = [patch.quadrature()[0].mean(0).tolist() for patch in stated.domain.walls.patches]
    network = given.network, given.width, given.depth, given.patch, given.flux, given.informed
    return {
        "parameters": repr(testbed.cases.ranges),
        "equations or conditions": repr([*map(sympy.srepr, testbed.laws), places]),
        "domain": repr([space, stated.document.get("shapes"), stated.domain.volume, walls]),
        "grid": repr([axis.faces.tolist() for axis in middle.family.grid(testbed.cells).axes]),
        "step": repr([testbed.dt, given.order, middle.family.description]),
        "substeps": repr(given.substeps),
        "network": repr(network),
        "embedding": repr(given.embedding),
    }


@attrs.frozen(eq=False)
class Trained:
    signature: Mapping[str, str]
    weights: Mapping[Mode, Mapping[str, Any]]
    errors: Mapping[Mode, Tensor]
    """On the validation starts, the relative error of a roll-out up to each step.

    It is empty for a corrector that learned statistics.
    """
    extremes: Tensor
    """Of the training data."""

    def require_fit(self, testbed: Testbed) -> None:
        for part, wanted in signature(testbed).items():
            if self.signature[part] != wanted:
                raise ProblemError(
                    f"this corrector was trained for another choice of the {part}, and would be"
                    " wrong here. Train a new one with `corrix hybrid train`."
                )
        if (mode := testbed.settings.modes[0]) not in self.weights:
            raise ProblemError(
                f"hybrid.modes: only {', '.join(self.weights)} was trained, not {mode}"
            )

    def stepper(self, testbed: Testbed, mode: Mode, draws: Draws) -> CorrectedSolver:
        corrector = testbed.corrector().requires_grad_(False)
        corrector.load_state_dict(self.weights[mode])
        return CorrectedSolver(testbed, corrector, mode, draws)

    def covers(self, state: Tensor) -> bool:
        """Whether `state` `(batch, channels, *cells)` is within the data, give or take a tenth."""
        (low, high, steep), (least, most, steepest) = self.extremes, extremes(state)
        margin = (high - low) / 10
        inside = (least >= low - margin) & (most <= high + margin) & (steepest <= steep + margin)
        return bool(inside.all())
