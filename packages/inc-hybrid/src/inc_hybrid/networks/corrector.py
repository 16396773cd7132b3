"""A network as a source term: in the problem's units, and in flux form where that conserves."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from inc_hybrid.networks.convolutional import CNN, DilatedResNet, UNet
from inc_hybrid.networks.layers import Shape, without_tf32
from inc_hybrid.networks.operators import FNO, DeepONet
from pde_solvers.grids.grid import Grid

NETWORKS: dict[str, Callable[[Shape], nn.Module]] = {
    "cnn": CNN,
    "resnet": DilatedResNet,
    "unet": UNet,
    "fno": FNO,
    "deeponet": DeepONet,
}

_REACH = 6.0
"""With an embedding, the most that G may be, in usual defects of the plain solver."""


class Corrector(nn.Module):
    """G(u) for states `(batch, channels, *cells)` of any precision; the network is float32.

    For a `conserved` channel the network gives the flux through each cell's upper faces, and G is
    its divergence. No flux passes a wall. Between walls the network also sees its position. With
    an `embedding` it learns so many more inputs for each position, and its units vary with it.
    """

    offset: Tensor
    spread: Tensor
    size: Tensor
    places: Tensor
    gates: Tensor
    shares: Tensor
    emphasis: Tensor

    def __init__(
        self,
        network: Callable[[Shape], nn.Module],
        grid: Grid,
        conserved: Sequence[bool],
        width: int = 16,
        depth: int = 3,
        embedding: int = 0,
    ) -> None:
        super().__init__()
        self._conserved = conserved
        self._counts = [len(grid.axes) if flag else 1 for flag in conserved]
        periodic, ones = tuple(axis.periodic for axis in grid.axes), [1] * len(grid.axes)
        across = [1 if axis.periodic else axis.cells for axis in grid.axes]
        self._local = across if embedding else ones
        for name, value in (("offset", 0.0), ("spread", 1.0), ("size", 1.0)):
            shape = (len(conserved), *(self._local if name == "offset" else ones))
            self.register_buffer(name, torch.full(shape, value, dtype=torch.float64))
        self.register_buffer("emphasis", torch.ones(len(conserved), *self._local), bool(embedding))
        # As a vector, it gets no matrix of all cells by all cells from an optimizer such as SOAP.
        self.embedding = (
            nn.Parameter(torch.zeros(embedding * math.prod(across))) if embedding else None
        )
        # For each axis: the position, where a flux may pass, and one over a cell's width.
        places, gates, shares = torch.ones(3, len(ones), *grid.cells, dtype=torch.float64)
        for a, axis in enumerate(grid.axes):
            places[a] = grid.along(a, torch.linspace(-1, 1, axis.cells))
            if not axis.periodic:
                gates[a].select(a, -1).zero_()
            shares[a] = grid.along(a, axis.widths.mean() / axis.widths)
        places = places[[not wraps for wraps in periodic]].float()
        for name, tensor in (("places", places), ("gates", gates), ("shares", shares)):
            self.register_buffer(name, tensor, False)
        self._plain = [axis.periodic and not axis.breaks for axis in grid.axes]
        inputs, outputs = len(conserved) + len(places) + embedding, sum(self._counts)
        self.network = network(Shape(inputs, outputs, grid.cells, periodic, width, depth))

    @torch.no_grad()
    def calibrate(self, states: Tensor, defects: Tensor) -> None:
        """Take units from typical states, and from the rates that the plain solver lacks there."""
        everywhere = (0, *range(2, states.ndim))
        alike = (0, *(dim for dim, count in enumerate(self._local, 2) if count == 1))
        states, squares = states.double(), defects.double().square()
        self.offset.copy_(states.mean(alike, keepdim=True)[0])
        spread = (states - self.offset).std(everywhere, keepdim=True)[0]
        spread = torch.maximum(spread, states.std(everywhere, keepdim=True)[0] / 4)
        self.spread.copy_(torch.where(spread > 0, spread, 1))
        self.size.copy_(squares.mean(everywhere, keepdim=True).sqrt()[0])
        if self.embedding is not None:
            local = squares.mean(alike, keepdim=True)[0] / self.size.square()
            self.emphasis.copy_((0.1 + 0.9 * local.nan_to_num(1)).sqrt())
            # The mean flow, which the offset hides, is a good first description of a place.
            mean = (self.offset - states.mean(everywhere, keepdim=True)[0]) / self.spread / 2
            self.embedding[: mean.numel()] = mean.flatten()[: len(self.embedding)]

    def forward(self, state: Tensor) -> Tensor:
        offset, spread, size = (each.to(state) for each in (self.offset, self.spread, self.size))
        inputs = ((state - offset) / spread).float()
        known = [self.places] if len(self.places) else []
        known += [] if self.embedding is None else [self.embedding.view(-1, *self._local)]
        if known:
            known = [each.expand(len(state), -1, *state.shape[2:]) for each in known]
            inputs = torch.cat([inputs, *known], 1)
        with without_tf32(inputs.is_cuda):
            outputs = self.network(inputs)
        rates = []
        for c, part in enumerate(outputs.to(state.dtype).split(self._counts, 1)):
            if self.embedding is not None:  # products of products would run away outside the data
                part = torch.tanh(part / _REACH) * (_REACH * self.emphasis[c])
            rates.append(self._divergence(part) if self._conserved[c] else part)
        return torch.cat(rates, 1) * size

    def _divergence(self, fluxes: Tensor) -> Tensor:
        changes: list[Tensor] = []
        for a, (plain, flux) in enumerate(zip(self._plain, fluxes.split(1, 1), strict=True)):
            flux = flux if plain else flux * self.gates[a].to(flux)
            change = flux - flux.roll(1, a + 2)
            changes.append(change if plain else change * self.shares[a].to(flux))
        return functools.reduce(torch.add, changes)
