"""A network as a source term: in the problem's units, and in flux form where that conserves."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from inc_hybrid.grid import Grid
from inc_hybrid.networks.convolutional import CNN, DilatedResNet, UNet
from inc_hybrid.networks.layers import Shape
from inc_hybrid.networks.operators import FNO, DeepONet

NETWORKS: dict[str, Callable[[Shape], nn.Module]] = {
    "cnn": CNN,
    "resnet": DilatedResNet,
    "unet": UNet,
    "fno": FNO,
    "deeponet": DeepONet,
}


class Corrector(nn.Module):
    """G(u) for states `(batch, channels, *cells)` of any precision; the network is float32.

    For a `conserved` channel the network gives the flux through each cell's upper faces, and G is
    its divergence. No flux passes a wall. Between walls the network also sees its position.
    """

    offset: Tensor
    spread: Tensor
    size: Tensor
    places: Tensor

    def __init__(
        self,
        network: Callable[[Shape], nn.Module],
        grid: Grid,
        conserved: Sequence[bool],
        width: int = 16,
        depth: int = 3,
    ) -> None:
        super().__init__()
        self._grid, self._conserved = grid, conserved
        self._counts = [len(grid.axes) if flag else 1 for flag in conserved]
        for name, value in (("offset", 0.0), ("spread", 1.0), ("size", 1.0)):
            shape = (len(conserved), *[1] * len(grid.axes))
            self.register_buffer(name, torch.full(shape, value, dtype=torch.float64))
        walled = [
            grid.along(index, torch.linspace(-1, 1, axis.cells)).expand(1, 1, *grid.cells)
            for index, axis in enumerate(grid.axes)
            if not axis.periodic
        ]
        self.register_buffer(
            "places", torch.cat([torch.zeros(1, 0, *grid.cells), *walled], 1), False
        )
        periodic = tuple(axis.periodic for axis in grid.axes)
        inputs, outputs = len(conserved) + len(walled), sum(self._counts)
        self.network = network(Shape(inputs, outputs, grid.cells, periodic, width, depth))

    def calibrate(self, states: Tensor, defects: Tensor) -> None:
        """Take units from typical states, and from the rates that the plain solver lacks there."""
        dims = (0, *range(2, states.ndim))
        spread, mean = torch.std_mean(states.double(), dims, keepdim=True)
        self.offset.copy_(mean[0])
        self.spread.copy_(torch.where(spread > 0, spread, 1)[0])
        self.size.copy_(defects.double().square().mean(dims, keepdim=True).sqrt()[0])

    def forward(self, state: Tensor) -> Tensor:
        inputs = ((state - self.offset) / self.spread).float()
        if self.places.numel():
            inputs = torch.cat([inputs, self.places.expand(len(state), *self.places.shape[1:])], 1)
        parts = self.network(inputs).to(state.dtype).split(self._counts, 1)
        rates = [
            self._divergence(part) if flag else part for part, flag in zip(parts, self._conserved)
        ]
        return torch.cat(rates, 1) * self.size.to(state.dtype)

    def _divergence(self, fluxes: Tensor) -> Tensor:
        changes: list[Tensor] = []
        for index, (axis, flux) in enumerate(zip(self._grid.axes, fluxes.split(1, 1), strict=True)):
            if not axis.periodic:
                flux = flux * self._grid.along(index, torch.arange(axis.cells) < axis.cells - 1).to(
                    flux
                )
            change = flux - flux.roll(1, index + 2)
            if axis.breaks or not axis.periodic:
                change = change * self._grid.along(index, axis.widths.mean() / axis.widths).to(flux)
            changes.append(change)
        return functools.reduce(torch.add, changes)
