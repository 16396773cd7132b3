"""A fitted patchwork as a solution, and as the plain values that an archive holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, nn

from affine_fourier import BoxTree, Patchwork, Sides
from pde_core.problem import Problem
from pde_core.symbols import Partial
from pinn_solver.patchwork.rows.materials import materials_of


class PatchworkSolution(nn.Module):
    """Points `(n, coordinates)` to fields `(n, fields)`, in the user's units."""

    def __init__(
        self, problem: Problem, network: Patchwork, variables: Mapping[sympy.Symbol, float]
    ) -> None:
        super().__init__()
        self.coordinates, self.fields = problem.coordinates, problem.fields
        self.network, self.variables = network, dict(variables)

    @property
    def boxes(self) -> Tensor:
        network = self.network
        return torch.stack([network.lows, network.highs])[:, network.rows >= 0]

    def forward(self, points: Tensor) -> Tensor:
        fields: Tensor = self.network(points)
        return fields

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        if not (along := list(dict.fromkeys(symbol.axes for symbol in wanted))):
            return {}
        orders = [tuple(map(axes.count, self.coordinates)) for axes in along]
        fields = list(dict.fromkeys(symbol.field for symbol in wanted))
        found = self.network.derivatives(points, orders, [*map(self.fields.index, fields)])
        return {s: found[along.index(s.axes), :, fields.index(s.field)] for s in wanted}


def tree_state(tree: BoxTree) -> list[Tensor]:
    return [torch.tensor(array) for array in (tree.lows, tree.highs, tree.children)]


def restored_tree(state: Sequence[Tensor]) -> BoxTree:
    return BoxTree(*(each.numpy().copy() for each in state))


def network_state(network: Patchwork) -> dict[str, Any]:
    return {
        "tree": tree_state(network.tree),
        "filled": torch.tensor(network.filled),
        "degree": network.features.degree,
        "frequency": network.features.frequency,
        "frames": network.frames,
        "weight": network.weight.detach(),
        "sides": network.sides and [torch.tensor(network.owners), network.signs],
    }


def restored_network(state: Mapping[str, Any], problem: Problem) -> Patchwork:
    sides = None
    if state.get("sides"):
        boxes, signs = (each.numpy().copy() for each in state["sides"])
        sides = Sides(boxes, signs, materials_of(problem).curved_signs)
    tree, filled, weight = restored_tree(state["tree"]), state["filled"].numpy(), state["weight"]
    network = Patchwork(
        tree,
        weight.shape[1],
        state["degree"],
        filled.copy(),
        state["frequency"],
        state["frames"].numpy(),
        sides,
    )
    network.weight.data = weight.view_as(network.weight).clone()
    return network
