"""A network as a source term: in the problem's units, and in flux form where that conserves."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import attrs
import torch
from torch import Tensor, nn

from inc_hybrid.networks.convolutional import CNN, DilatedResNet, UNet
from inc_hybrid.networks.layers import Shape, folded, unfolded, without_tf32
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


@attrs.frozen(eq=False)
class Surroundings:
    """What a corrector knows beside the state."""

    fixed: Sequence[Tensor] = ()
    """Each `(*cells)` or one number, of about unit size: the parameters and the geometry."""
    forcing: Tensor | None = None
    """`(batch or 1, terms, *cells)`, in the problem's units."""
    shares: Tensor | None = None
    """The `width_shares` of a grid that is not the corrector's own."""


def width_shares(grid: Grid) -> Tensor:
    """`(axes, *cells)`: the mean width of the cells along each axis, over a cell's own."""
    lines = [grid.along(a, axis.widths.mean() / axis.widths) for a, axis in enumerate(grid.axes)]
    return torch.stack(torch.broadcast_tensors(*lines))


_NONE = Surroundings()


class Corrector(nn.Module):
    """G(u) for states `(batch, channels, *cells)` of any precision; the network has its own.

    For a `conserved` channel the network gives the flux through each cell's upper faces, and G is
    its divergence. No flux passes a wall. Between walls the network also sees its position. With
    an `embedding` it learns so many more inputs for each position, and its units vary with it.
    It takes surroundings like `seen`, and works on blocks of `patch` cells along each axis.
    """

    offset: Tensor
    spread: Tensor
    size: Tensor
    places: Tensor
    gates: Tensor
    shares: Tensor
    emphasis: Tensor
    forcing_units: Tensor

    def __init__(
        self,
        network: Callable[[Shape], nn.Module],
        grid: Grid,
        conserved: Sequence[bool],
        width: int = 16,
        depth: int = 3,
        embedding: int = 0,
        seen: Surroundings = _NONE,
        patch: int = 1,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self._conserved, self._patch, self._precision = conserved, patch, precision
        self._counts = [len(grid.axes) if flag else 1 for flag in conserved]
        periodic, ones = tuple(axis.periodic for axis in grid.axes), [1] * len(grid.axes)
        across = [1 if axis.periodic else axis.cells for axis in grid.axes]
        self._local = across if embedding else ones
        for name, value in (("offset", 0.0), ("spread", 1.0), ("size", 1.0)):
            shape = (len(conserved), *(self._local if name == "offset" else ones))
            self.register_buffer(name, torch.full(shape, value, dtype=torch.float64))
        self.register_buffer("emphasis", torch.ones(len(conserved), *self._local), bool(embedding))
        terms = 0 if seen.forcing is None else seen.forcing.shape[1]
        self.register_buffer("forcing_units", torch.ones(2, terms, *ones).double(), bool(terms))
        patches = tuple(math.ceil(count / patch) for count in grid.cells)
        self._embedded = [1 if wraps else count for wraps, count in zip(periodic, patches)]
        # As a vector, it gets no matrix of all cells by all cells from an optimizer such as SOAP.
        self.embedding = (
            nn.Parameter(torch.zeros(embedding * math.prod(self._embedded))) if embedding else None
        )
        # For each axis: the position, and where a flux may pass.
        places, gates = torch.ones(len(ones), *patches), torch.ones(len(ones), *grid.cells)
        for a, axis in enumerate(grid.axes):
            places[a] = grid.along(a, torch.linspace(-1, 1, patches[a]))
            if not axis.periodic:
                gates[a].select(a, -1).zero_()
        places = places[[not wraps for wraps in periodic]]
        for name, tensor in (("places", places), ("gates", gates), ("shares", width_shares(grid))):
            self.register_buffer(name, tensor, False)
        self._plain = [axis.periodic and not axis.breaks for axis in grid.axes]
        block = patch ** len(ones)
        inputs = block * (len(conserved) + terms) + len(places) + embedding + len(seen.fixed)
        outputs = block * sum(self._counts)
        self.network = network(Shape(inputs, outputs, patches, periodic, width, depth))

    @torch.no_grad()
    def calibrate(self, states: Tensor, defects: Tensor, forcing: Tensor | None = None) -> None:
        """Take units from typical states and forcing, and the rates that the plain solver lacks."""
        everywhere = (0, *range(2, states.ndim))
        alike = (0, *(dim for dim, count in enumerate(self._local, 2) if count == 1))
        states, squares = states.double(), defects.double().square()
        self.offset.copy_(states.mean(alike, keepdim=True)[0])
        spread = (states - self.offset).std(everywhere, keepdim=True)[0]
        spread = torch.maximum(spread, states.std(everywhere, keepdim=True)[0] / 4)
        self.spread.copy_(torch.where(spread > 0, spread, 1))
        self.size.copy_(squares.mean(everywhere, keepdim=True).sqrt()[0])
        if forcing is not None:
            spread, mean = torch.std_mean(forcing.double(), everywhere, keepdim=True)
            self.forcing_units.copy_(torch.cat([mean, torch.where(spread > 0, spread, 1)]))
        if self.embedding is not None:
            local = squares.mean(alike, keepdim=True)[0] / self.size.square()
            self.emphasis.copy_((0.1 + 0.9 * local.nan_to_num(1)).sqrt())
            # The mean flow, which the offset hides, is a good first description of a place.
            mean = (self.offset - states.mean(everywhere, keepdim=True)[0]) / self.spread / 2
            mean = folded(mean[None], self._patch).mean(2)
            self.embedding[: mean.numel()] = mean.flatten()[: len(self.embedding)]

    def forward(self, state: Tensor, seen: Surroundings = _NONE) -> Tensor:
        offset, spread, size = (each.to(state) for each in (self.offset, self.spread, self.size))
        changing = [(state - offset) / spread]
        if seen.forcing is not None:
            mean, unit = self.forcing_units.to(state)
            changing.append((seen.forcing - mean) / unit)
        inputs = [folded(each.float(), self._patch).flatten(1, 2) for each in changing]
        inputs += [self.places] if len(self.places) else []
        inputs += [] if self.embedding is None else [self.embedding.view(-1, *self._embedded)]
        for each in seen.fixed:
            if each.ndim:
                inputs.append(folded(each[None, None], self._patch).mean(2))
            else:
                inputs.append(each.view(1, *[1] * len(self._embedded)))
        joined = torch.cat(
            [each.expand(len(state), -1, *inputs[0].shape[2:]) for each in inputs], 1
        )
        reduced = self._precision != torch.float32
        casting = (
            torch.autocast(state.device.type, self._precision, True, cache_enabled=False)
            if reduced
            else contextlib.nullcontext()
        )
        with without_tf32(joined.is_cuda), casting:
            outputs = unfolded(self.network(joined), self._patch, state.shape[2:])
        shares, rates = self.shares if seen.shares is None else seen.shares, []
        for c, part in enumerate(outputs.to(state.dtype).split(self._counts, 1)):
            if self.embedding is not None:  # products of products would run away outside the data
                part = torch.tanh(part / _REACH) * (_REACH * self.emphasis[c])
            rates.append(self._divergence(part, shares) if self._conserved[c] else part)
        return torch.cat(rates, 1) * size

    def _divergence(self, fluxes: Tensor, shares: Tensor) -> Tensor:
        changes: list[Tensor] = []
        for a, (plain, flux) in enumerate(zip(self._plain, fluxes.split(1, 1), strict=True)):
            flux = flux if plain else flux * self.gates[a].to(flux)
            change = flux - flux.roll(1, a + 2)
            changes.append(change if plain else change * shares[a].to(flux))
        return functools.reduce(torch.add, changes)
