"""Local networks: a plain CNN, a dilated ResNet and a U-Net."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from inc_hybrid.networks.layers import Convolution, Shape, gated, zeroed


class CNN(nn.Module):
    """The last layer sees the input and every hidden layer, so that linear terms stay linear."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths = [shape.inputs, *[shape.width] * shape.depth]
        self.hidden = nn.ModuleList(gated(n, shape.width, shape.periodic) for n in widths[:-1])
        self.last = zeroed(Convolution(sum(widths), shape.outputs, shape.periodic))

    def forward(self, values: Tensor) -> Tensor:
        features = [values]
        for layer in self.hidden:
            features.append(layer(features[-1]))
        result: Tensor = self.last(torch.cat(features, 1))
        return result


class DilatedResNet(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, periodic = shape.width, shape.periodic
        self.first = Convolution(shape.inputs, width, periodic)
        self.blocks = nn.ModuleList(
            gated(width, width, periodic, 2 ** (index % 4)) for index in range(shape.depth)
        )
        self.last = zeroed(Convolution(width, shape.outputs, periodic))

    def forward(self, values: Tensor) -> Tensor:
        values = self.first(values)
        for block in self.blocks:
            values = values + block(values)
        result: Tensor = self.last(values)
        return result


class UNet(nn.Module):
    """`depth` resolutions, each with half the cells of the one above."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, periodic = shape.width, shape.periodic
        self.first = Convolution(shape.inputs, width, periodic)
        self.down = nn.ModuleList(gated(width, width, periodic) for _ in range(shape.depth))
        self.up = nn.ModuleList(gated(2 * width, width, periodic) for _ in range(shape.depth - 1))
        self.last = zeroed(Convolution(width, shape.outputs, periodic))

    def forward(self, values: Tensor) -> Tensor:
        values = self.first(values)
        levels: list[Tensor] = []
        for layer in self.down:
            if levels:
                values = interpolate(values, [(n + 1) // 2 for n in values.shape[2:]], mode="area")
            values = values + layer(values)
            levels.append(values)
        for layer, level in zip(self.up, reversed(levels[:-1]), strict=True):
            values = level + layer(torch.cat([level, interpolate(values, level.shape[2:])], 1))
        result: Tensor = self.last(values)
        return result
