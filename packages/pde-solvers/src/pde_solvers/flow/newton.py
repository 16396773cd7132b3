"""Newton's method for a steady state on one grid.

The pressure is no unknown. Residuals are projected, and the matrix keeps each update free of
divergence with a large penalty γ ∇(∇·u), which couples no more nodes than advection does. So the
matrix needs no pivoting, and its factors stay as sparse as nested dissection makes them.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import splu
from torch import Tensor

from pde_solvers.flow.jacobian import Unknowns
from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.staggering import Fields, volumes
from pde_solvers.stepping import Work

_PENALTY = 1e6
"""γ over the other terms. An update keeps this little divergence, and loses as many digits."""
_MEMORY = 12
"""The most updates from one factorisation."""
_MOST_MIXING = 1e3
"""Updates that call for more hardly differ: the state drifts, and has nowhere to settle."""
_MOST_SECONDS, _LEAST_FACTORISATIONS = 200, 12
_ROUND_OFF = 1e-5
"""An update this small that does not shrink is the noise of the penalty."""
_AT_REST = 1e-14
"""Of the speed that the forces would raise against viscosity alone."""
_TINY = 1e-100


def factorisation_cost(cells: Sequence[int], channels: int) -> tuple[float, float]:
    """The seconds and the bytes, fitted to runs. The widest separators dominate on large grids."""
    unknowns, section = channels * math.prod(cells), math.prod(cells) / max(cells)
    separator, cubes = channels * section, max(cells) / section ** (1 / (len(cells) - 1))
    return (
        1.2e-5 * unknowns + 1e-9 * cubes * separator**3,
        3000 * unknowns + 170 * cubes * separator**2,
    )


def _no_update(residual: Tensor) -> Tensor:
    return residual * math.nan


class Newton:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.unknowns = scheme, Unknowns(scheme.layout)
        self._time = scheme.moment(0.0)
        self._values = scheme.boundary(self._time)
        staggering, channels = scheme.staggering, scheme.layout.equations.channels
        self._volumes = self.unknowns.gather(
            [volumes(staggering.grid, c) for c in range(len(channels))]
        )
        self._groups = (self.unknowns.channel - len(staggering.dims) + 1).clamp(min=0)
        self._mass = 1 / self.unknowns.gather(scheme.layout.weights)
        self._length = min(axis.length for axis in staggering.grid.axes)
        self.diffusion_rate = channels[0].diffusivity / self._length**2
        self._compression = self.unknowns.jacobian(self._pressure_force, self.fields(self.rest()))
        seconds = factorisation_cost(staggering.grid.cells, len(channels))[0]
        self._allowance = max(_LEAST_FACTORISATIONS, int(_MOST_SECONDS / seconds))

    def rest(self) -> Tensor:
        return torch.zeros(self.unknowns.count, dtype=torch.float64)

    def fields(self, vector: Tensor) -> list[Tensor]:
        return self.scheme.impose(self.unknowns.scatter(vector), self._values)

    def projected(self, vector: Tensor) -> Tensor:
        return self.unknowns.gather(self.scheme.layout.project(self.fields(vector)))

    def residual(self, vector: Tensor, inertia: float) -> Tensor:
        """The forces `(count,)` that the pressure leaves unbalanced."""
        layout = self.scheme.layout
        rates = self.scheme.rates(self.fields(vector), self._time, self._values, inertia)
        projected = layout.project(list(map(torch.mul, layout.weights, rates)))
        return self.unknowns.gather(projected) * self._mass

    def turnover(self, vector: Tensor) -> float:
        """The greatest speed over the size of the flow."""
        return float(vector[self._groups == 0].abs().max()) / self._length

    def without_noise(self, vector: Tensor) -> Tensor:
        """`vector`, at rest if its speed is the round-off of forces that the pressure bears."""
        moving = self._groups == 0
        rates = self.scheme.rates(self.fields(vector), self._time, self._values)
        creeping = self.unknowns.gather(rates)[moving].abs().max() / self.diffusion_rate
        at_rest = vector[moving].abs().max() < _AT_REST * creeping
        return vector.masked_fill(moving & at_rest, 0)

    def _pressure_force(self, fields: Fields) -> list[Tensor]:
        staggering = self.scheme.staggering
        divergence = staggering.divergence(fields)
        forces = [staggering.jump(divergence, a) * s for a, s in enumerate(staggering.per_span)]
        return [*forces, *(0 * scalar for scalar in fields[len(forces) :])]

    def factorise(
        self, vector: Tensor, inertia: float, damping: float
    ) -> Callable[[Tensor], Tensor]:
        """Residual to update, for an implicit step of 1 / `damping` in pseudo-time."""
        self._allowance -= 1
        if self._allowance < 0:  # the search then runs through its remaining attempts at once
            return _no_update
        jacobian = self.unknowns.jacobian(
            lambda fields: self.scheme.rates(fields, self._time, self._values, inertia),
            self.fields(vector),
        )
        moving = (self._groups == 0).numpy()
        sizes = abs(jacobian) @ moving + damping
        penalty = _PENALTY * np.median(sizes[moving] / -self._compression.diagonal()[moving])
        # A field with no level of its own would make the matrix singular without this floor.
        shift = damping + 1e-8 * self.diffusion_rate
        matrix = (
            shift * scipy.sparse.eye_array(len(moving)) - jacobian - penalty * self._compression
        )
        try:
            factors = splu(
                matrix.tocsc(), "NATURAL", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # singular, so this attempt fails as one that diverges does
            return _no_update
        return lambda residual: torch.from_numpy(factors.solve(residual.numpy()))

    def metric(self, vector: Tensor, inertia: float) -> Tensor:
        """Weights `(count,)` under which each field of `vector` has a spread of about 1."""
        rates = self.scheme.rates(self.fields(vector), self._time, self._values, inertia)
        forces, weights = self.unknowns.gather(rates), torch.empty_like(vector)
        for group in range(int(self._groups.max()) + 1):
            chosen = self._groups == group
            share, values = self._volumes[chosen] / self._volumes[chosen].sum(), vector[chosen]
            mean = float(share @ values) if group else 0.0
            # A uniform scalar, or fluid at rest under gravity, is known only up to round-off.
            creeping = float(share @ forces[chosen].abs()) / self.diffusion_rate
            floor = 1e-5 * abs(mean) if group else 1e-7 * creeping
            spread = float(share @ (values - mean) ** 2) ** 0.5
            weights[chosen] = share.sqrt() / (spread + floor + _TINY)
        return weights

    def weights(self, change: Tensor) -> Tensor:
        """Weights `(count,)` under which each field of a `change` has a size of 1."""
        squares = torch.bincount(self._groups, self._volumes * change**2)
        return (self._volumes / squares.clamp(min=_TINY**2)[self._groups]).sqrt()

    def converge(
        self, vector: Tensor, inertia: float, tolerance: float, patience: int
    ) -> Work[Tensor | None]:
        """The steady state near `vector`, or None if `patience` factorisations do not reach it."""
        for _ in range(patience):
            vector = self.projected(vector)
            improved = self._iterate(vector, inertia, tolerance)
            yield
            if improved is None:
                return None
            vector, converged = improved
            if converged:
                return self.projected(vector)
        return None

    def _iterate(
        self, vector: Tensor, inertia: float, tolerance: float
    ) -> tuple[Tensor, bool] | None:
        """As far as one factorisation goes, with Anderson mixing to make up for its growing age."""
        solve = self.factorise(vector, inertia, 0.0)

        def update_at(trial: Tensor) -> Tensor:
            """Projected, or the divergence that the penalty allows would pile up unseen."""
            return self.projected(trial + solve(self.residual(trial, inertia))) - trial

        update = update_at(vector)
        weights, trial = self.metric(vector + update, inertia), vector + update
        least, best = float((update * weights).norm()), None
        if not math.isfinite(least):
            return None
        targets, errors = [trial], [update * weights]
        while least >= tolerance and len(errors) <= _MEMORY:
            update = update_at(trial)
            size = float((update * weights).norm())
            if size < least:
                least, best = size, trial
            elif len(errors) > 3 or not math.isfinite(size):
                break
            target, error = trial + update, update * weights
            changes = torch.stack(errors, 1) - error[:, None]
            mix = torch.linalg.lstsq(changes, -error[:, None], driver="gelsd").solution[:, 0]
            if not mix.abs().max() < _MOST_MIXING:
                break
            trial = target + (torch.stack(targets, 1) - target[:, None]) @ mix
            targets.append(target)
            errors.append(error)
        if least < tolerance:
            return trial, True
        if best is None:  # no progress: either at round-off, or too far away
            return (vector, True) if least < _ROUND_OFF else None
        return best, False
