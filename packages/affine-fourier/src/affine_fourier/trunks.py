"""Trunks map features `(n, inputs)` to fields `(n, outputs)`. Output layers have no bias."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from affine_fourier.layers import ACTIVATIONS, Dense


class Hidden(nn.Module):
    """Dense layers of the given widths. Gives the input and then each layer's output."""

    def __init__(
        self, widths: Sequence[int], activation: str, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self.layers = nn.ModuleList(Dense(*pair, generator) for pair in itertools.pairwise(widths))

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs = [features]
        for layer in self.layers:
            outputs.append(self.activation(layer(outputs[-1])))
        return outputs


class Plain(nn.Module):
    """A multilayer perceptron."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "silu",
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.hidden = Hidden([inputs, *hidden], activation, generator)
        self.output = Dense([inputs, *hidden][-1], outputs, generator, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        fields: Tensor = self.output(self.hidden(features)[-1])
        return fields


class Concatenated(nn.Module):
    """Every hidden layer feeds the output layer."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "silu",
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.hidden = Hidden([inputs, *hidden], activation, generator)
        # One block of the output layer for each hidden layer, so that nothing wide is copied.
        whole = Dense(sum(hidden), outputs, generator, bias=False).weight.detach()
        self.outputs = nn.ParameterList(block.clone() for block in whole.split(list(hidden), 1))

    def forward(self, features: Tensor) -> Tensor:
        first, *rest = map(nn.functional.linear, self.hidden(features)[1:], self.outputs)
        return sum(rest, first)


class Branched(nn.Module):
    """Shared layers, then one branch of layers for each field."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "silu",
        generator: torch.Generator | None = None,
        branch: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.hidden = Hidden([inputs, *hidden], activation, generator)
        self.branches = nn.ModuleList(
            Plain([inputs, *hidden][-1], branch, 1, activation, generator) for _ in range(outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        shared = self.hidden(features)[-1]
        return torch.cat([branch(shared) for branch in self.branches], -1)
