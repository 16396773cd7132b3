"""How much each row counts. It is all derived from the size of the terms in the row's own box.

A residual is divided by the size of its terms, which puts it in units of the fields. It is then
weighed by its box's stiffness, so that the loss is the error's energy, whatever the box's shape.
"""

import math

import torch
from torch import Tensor

from pde_core.forms import Form
from pinn_solver.patchwork.rows.relations import Relations, System
from pinn_solver.patchwork.rows.sampled import Sampled

_TINY = 1e-300
_LEAST_PART = 1e-3
"""A field counts as at least this share of what it would take to matter in its equations."""

_LEAST_ADMITTANCE = 1e-8
"""Of a face, over what it would be if all the box's terms acted across it."""


def term_sizes(relations: Relations, strengths: Tensor, sizes: Tensor, rates: Tensor) -> Tensor:
    """`(g, terms)`, for fields of `sizes` `(g, F)` that vary at `rates` `(g, d)` along the axes."""
    steepness = (rates[:, None] ** relations.term_orders.to(rates.device)).prod(-1)
    return strengths * sizes[:, relations.term_fields] * steepness


def by_row(relations: Relations, terms: Tensor) -> Tensor:
    rows = relations.term_rows.to(terms.device)
    return terms.new_zeros(len(terms), relations.count).index_add_(1, rows, terms)


def reciprocal(sizes: Tensor) -> Tensor:
    """A relation with no terms to speak of has no say."""
    return torch.where(sizes > _TINY, 1 / sizes, 0.0)


class Weighing:
    """For boxes of `widths` `(N, d)`, whose equations' terms have `strengths` `(N, terms)`."""

    def __init__(
        self,
        system: System,
        strengths: Tensor,
        units: Tensor,
        widths: Tensor,
        extent: Tensor,
        degree: int,
    ) -> None:
        self._system, self._strengths, self._degree = system, strengths, degree
        equations, volumes = system.equations, widths.prod(1) / extent.prod()
        orders, slowest = equations.term_orders.to(widths), (1 / extent)[None]
        typical = (volumes @ strengths / volumes.sum())[None]
        floors = [
            _to_matter(equations, typical, units[None], slowest, f) for f in range(len(units))
        ]
        self.units = torch.maximum(units, _LEAST_PART * torch.cat(floors))
        fastest = degree / widths
        terms = term_sizes(equations, strengths, self._sizes(fastest), fastest)
        self.equations = reciprocal(by_row(equations, terms))
        """`(N, equations)`: the factors that put them in units of the fields."""
        counted = torch.ones_like(typical)
        if system.pressure is not None:
            counted[:, equations.term_fields == system.pressure] = 0
        usual = term_sizes(equations, counted * typical, self.units[None], slowest)
        counted = counted * reciprocal(by_row(equations, usual))[:, equations.term_rows]
        terms, crossing = terms * counted, (orders > 0).to(widths)
        self.stiffness = terms.sum(1).clamp(min=1e-12) / extent.prod()
        """`(N,)`: the weight of a unit of volume."""
        # Across a thin box the fields vary only as fast as the other terms can make them.
        along, top = terms @ crossing, orders.amax(0).clamp(min=1)
        driven = fastest * (
            (terms.sum(1, keepdim=True) - along) / along.clamp(min=_TINY)
        ).abs() ** (1 / top)
        leading = (orders == top).to(widths)
        own = term_sizes(equations, counted * strengths, self.units[None], slowest) @ leading
        contrast = (
            term_sizes(equations, counted * typical, self.units[None], slowest) @ leading
        ) / own.clamp(min=_TINY)
        self.rates = torch.minimum(fastest, torch.maximum(driven, slowest * contrast.clamp(min=1)))
        """`(N, d)`: how fast the fields vary across each face."""
        self.sizes = self._sizes(self.rates)
        self._slope_rates = torch.maximum(self.rates, _peclet_rates(system, strengths))
        terms = term_sizes(equations, counted * strengths, self.sizes, self.rates)
        across = terms @ crossing + _LEAST_ADMITTANCE * terms.sum(1, keepdim=True).clamp(min=1e-12)
        self.admittance = degree * across / self.rates / extent.prod()
        """`(N, d)`: the weight of a unit of area."""
        reaction = terms @ (1 - crossing.amax(1)) / extent.prod()
        self.leakiness = (self.stiffness / ((self.admittance / widths).sum(1) + reaction)).clamp(
            min=1
        )
        """`(N,)`: by how much a box's net residual must count more, to count as a flux does."""

    def on_surface(self, sampled: Sampled, slopes: Tensor) -> Tensor:
        """`(g, relations)`: the factors that put them in units of the fields."""
        sizes, rates = self.sizes[sampled.boxes], self._slope_rates[sampled.boxes]
        terms = term_sizes(sampled.relations, sampled.strengths(slopes), sizes, rates)
        return reciprocal(by_row(sampled.relations, terms))

    def higher_moments(self, sampled: Sampled) -> Tensor:
        """`(g, k, q)`: what takes the balances of the equations beyond their first moments.

        Least squares damps a vortex. Moments up to half the degree cut that harm to a third.
        It softens a clamped solid too: second moments take its frequency from 5% off to 0.1%.
        """
        dimensions = sampled.half.shape[1]
        if _is_steady_flow(self._system):
            top = self._degree // 2
        elif Form.EIGEN in self._system.problem.forms:
            top = 2
        else:
            return sampled.weights[:, None][:, :0]
        roots = sampled.weights.sqrt()[..., None]
        features = sampled.features[..., : math.comb(top + dimensions, dimensions)]
        basis: Tensor = torch.linalg.qr(features * roots).Q
        return basis[..., 1 + dimensions :].mT

    def _sizes(self, rates: Tensor) -> Tensor:
        """`(N, F)`. A pressure is as large as it must be to matter in each box."""
        sizes, pressure = self.units.repeat(len(rates), 1), self._system.pressure
        if pressure is not None:
            sizes[:, pressure] = _to_matter(
                self._system.equations, self._strengths, sizes, rates, pressure
            )
        return sizes


def _is_steady_flow(system: System) -> bool:
    return system.pressure is not None and not system.problem.domain.timed


def _peclet_rates(system: System, strengths: Tensor) -> Tensor:
    """`(N, d)`: U / ν along each axis in a steady flow, and otherwise 0.

    A slope carries as much momentum across a face as the flow itself does only at this rate. To
    weigh it more would make a coarse box downstream hold up the flow ahead of it.
    """
    equations, flow = system.equations, system.problem.flow
    orders = equations.term_orders.to(strengths.device)
    if not (flow and _is_steady_flow(system)):
        return strengths.new_zeros(len(strengths), orders.shape[1])
    own = (equations.term_rows == flow.momentum[0]) & (equations.term_fields == system.velocity[0])
    own = own.to(orders.device)[:, None] & (orders == orders.sum(1, keepdim=True))
    carried, diffused = (strengths @ (own & (orders == n)).to(strengths) for n in (1, 2))
    return carried * reciprocal(diffused)


def _to_matter(
    equations: Relations, strengths: Tensor, sizes: Tensor, rates: Tensor, field: int
) -> Tensor:
    """`(g,)`: the least size at which a field's terms equal the others in some equation."""
    terms = term_sizes(equations, strengths, sizes, rates)
    is_own = (equations.term_fields == field).to(terms)
    own, others = by_row(equations, terms * is_own), by_row(equations, terms * (1 - is_own))
    ratios = torch.where(own > 0, others / own, torch.inf).amin(1)
    return sizes[:, field] * ratios.nan_to_num(0, 0)
