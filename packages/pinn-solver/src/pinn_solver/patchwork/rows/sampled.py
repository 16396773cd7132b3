"""Relations at the points of a site: their values, their sizes, and their slopes by the weights."""

from collections.abc import Collection, Mapping

import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures
from pde_core.formulas import Formulas, located_values
from pde_core.symbols import coordinate
from pinn_solver.patchwork.rows.materials import side
from pinn_solver.patchwork.rows.relations import Relations
from pinn_solver.patchwork.rows.sites import Site, Sites
from pinn_solver.patchwork.rows.two_sided import behind, is_far, opposite

Values = Mapping[sympy.Symbol, Tensor]

_BEHIND = 1e-3
"""The share of the way to its box's centre at which a point of a face takes its side."""


class Sampled:
    """Arrays are `(g, relations, q)`: by group, residual and point. Weights are `(boxes, F, M)`."""

    def __init__(
        self, relations: Relations, site: Site, sites: Sites, features: BoxFeatures
    ) -> None:
        self.relations, device = relations, features.mixing.device
        self.boxes, self.points, self.weights, low, high = (
            torch.from_numpy(array).to(device)
            for array in (site.boxes, site.points, site.weights, sites.low, sites.high)
        )
        self.normals = None if site.normals is None else torch.from_numpy(site.normals).to(device)
        low, self.half = low[self.boxes], (high - low)[self.boxes] / 2
        if site.unit is None:
            self.local = (self.points - low[:, None]) / self.half[:, None] - 1
        else:
            self.local = torch.from_numpy(2 * site.unit[None] - 1).to(device)
        orders = list(dict.fromkeys([*relations.orders.values(), (0,) * low.shape[1]]))
        self._features = dict(zip(orders, features.derivatives(self.local, orders), strict=True))
        self.features = self._features[(0,) * low.shape[1]]
        self._stretch = {o: (self.half ** -low.new_tensor(o)).prod(1, True) for o in orders}
        names = sites.domain.coordinates
        self.known = located_values(names, self.points, self.normals)
        inwards = self.points - _BEHIND * self.local * self.half[:, None]
        self._behind = inwards[..., -1]
        self.known |= dict(zip(map(behind, names), inwards.unbind(-1), strict=True))
        signs = torch.from_numpy(sites.signs[site.boxes, : len(sites.materials.curved)])
        self.known |= {side(n): each[:, None].to(self.weights) for n, each in enumerate(signs.T)}
        self.measure = self.weights.sum(1)
        self.far: Sampled | None = None
        """On a surface: the same points on its other side."""

    def delay(self, start: float) -> None:
        """Let the time of the points count from `start`."""
        self.known[coordinate("t")] = self.points[..., -1] + start
        self.known[behind("t")] = self._behind + start

    def fields(self, weights: Tensor, orders: tuple[int, ...] | None = None) -> Tensor:
        """`(g, F, q)`: the values, or these derivatives in the coordinates of the box."""
        features = self.features if orders is None else self._features[orders]
        return weights[self.boxes] @ (features[0].T if len(features) == 1 else features.mT)

    def _values(
        self, symbols: Collection[sympy.Symbol], weights: Tensor
    ) -> dict[sympy.Symbol, Tensor]:
        """All that is known, and the derivatives among `symbols`."""
        relations, values = self.relations, dict(self.known)
        needed = [symbol for symbol in relations.symbols if symbol in symbols]
        found = {o: self.fields(weights, o) for o in {relations.orders[s] for s in needed}}
        for symbol in needed:
            orders = relations.orders[symbol]
            values[symbol] = found[orders][:, relations.columns[symbol]] * self._stretch[orders]
        return values

    def evaluate(self, formulas: Formulas, weights: Tensor, variables: Values) -> Tensor:
        values = {**self._values(formulas.symbols, weights), **variables}
        if self.far:
            wanted = {opposite(symbol): symbol for symbol in formulas.symbols if is_far(symbol)}
            theirs = self.far._values(wanted, weights)
            values |= {symbol: theirs[own] for own, symbol in wanted.items()}
        results = formulas.apply(values, self.weights.new_tensor(formulas.constants))
        return torch.stack([each.expand_as(self.weights) for each in results], 1)

    def strengths(self, slopes: Tensor) -> Tensor:
        """`(g, terms)`: the mean size of each term's coefficient."""
        return (slopes.abs() @ self.weights[..., None])[..., 0] / self.measure[:, None]

    def jacobian(self, slopes: Tensor, scales: Tensor, out: Tensor) -> None:
        """Add the slopes by the weights, times `scales`, to `out` `(g, relations, q, F, M)`."""
        relations = self.relations
        for slope, (row, symbol) in zip(slopes.unbind(1), relations.terms, strict=True):
            orders = relations.orders[symbol]
            factor = slope * scales[:, row] * self._stretch[orders]
            out[:, row, :, relations.columns[symbol]].addcmul_(
                factor[..., None], self._features[orders]
            )

    def moments(self) -> Tensor:
        """`(g, 1 + d, q)`: what takes the mean and first moments of rows that hold √weight."""
        shares = (self.weights / self.measure[:, None])[..., None]
        centred = self.local - (shares * self.local).sum(1, keepdim=True)
        return (torch.cat([torch.ones_like(shares), centred], 2) * shares.sqrt()).mT
