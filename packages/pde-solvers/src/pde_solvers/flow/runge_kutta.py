"""Explicit Runge-Kutta steps, with the pressure found anew in every stage."""

import attrs
import torch
from torch import Tensor

from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.staggering import Fields


@attrs.frozen
class Tableau:
    """A method whose every stage starts from the state and uses only the rate before it."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    courant: float
    """The largest Δt |λ| for waves. Below third order they grow, and diffusion must hold them."""
    decay: float
    """The largest Δt |λ| for decay."""


TABLEAUS = {
    1: Tableau((0,), (1,), 0.5, 2.0),
    2: Tableau((0, 1 / 2), (0, 1), 0.8, 2.0),
    3: Tableau((0, 1 / 3, 2 / 3), (1 / 4, 0, 3 / 4), 1.73, 2.51),
    4: Tableau((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6), 2.82, 2.78),
}


def step(
    scheme: Scheme,
    order: int,
    state: Tensor,
    time: Tensor,
    dt: float | Tensor,
    source: Tensor | None,
) -> Tensor:
    """`state` and `source` are `(batch, channels, *cells)`; `time` is `(batch or 1, 1, ...)`."""
    tableau, values, moment = TABLEAUS[order], scheme.boundary(time), time
    fields = start = total = scheme.unpack(state, values)
    extra = None if source is None else scheme.spread(source)
    strides = [weight * dt for weight in scheme.layout.weights]

    def advanced(fields: Fields, rates: Fields, share: float) -> list[Tensor]:
        return [
            torch.addcmul(*each, value=share) for each in zip(fields, strides, rates, strict=True)
        ]

    for node, weight in zip((*tableau.nodes[1:], None), tableau.weights, strict=True):
        rates = scheme.rates(fields, moment, values)
        if extra is not None:
            rates = list(map(torch.add, rates, extra))
        if weight:
            total = advanced(total, rates, weight)
        fields = total if node is None else advanced(start, rates, node)
        moment = time + (node or 1) * dt
        if scheme.boundary.timed:
            values = scheme.boundary(moment)
            fields = scheme.impose(fields, values)
        fields = scheme.layout.project(fields)
    return scheme.pack(fields)
