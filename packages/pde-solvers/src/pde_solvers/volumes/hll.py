"""WENO5 with the flux of Harten, Lax and van Leer, guarded against dry beds and vacuum."""

import functools

import torch
from torch import Tensor

from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Evaluation, Pointwise
from pde_solvers.stepping import Options
from pde_solvers.volumes import weno
from pde_solvers.volumes.balance import Balance
from pde_solvers.volumes.conservation import ConservationLaw
from pde_solvers.volumes.differences import Line
from pde_solvers.volumes.shocks import ShockRates

_DRY = 1e-12
"""A cell whose density is under this share of the greatest is empty."""

_THIN = 0.03
"""Once a density falls to this share of its greatest, the other channels are reconstructed over
it. That is only of second order, but keeps a velocity q/h bounded."""

_STEEP = 100
"""Where the squared speed of sound changes by this factor within WENO's five cells, a polynomial
could take a pressure below zero. Those cells are constant."""

_SHOCK = 0.02
"""Five cells hold a shock if the waves' mean speed falls by this share of the speed of sound. The
overshoot behind a slow bore is then 0.1% in place of 3%."""

_REACH = 0.8
"""The share by which a density on a face may differ from its cell's (Zhang and Shu 2010)."""

_BETWEEN = (0.25, 0.5, 0.75)
"""A flux that is not convex, as Buckley and Leverett's, is fastest between the two sides."""


class LawFormulas:
    """Of a `ConservationLaw`, ready for any grid."""

    def __init__(self, law: ConservationLaw) -> None:
        spectra = {axis: law.spectrum(axis) for axis in law.fluxes}
        self.sides = {
            a: Pointwise([*f, *law.conserved, *spectra[a]]) for a, f in law.fluxes.items()
        }
        """By axis: the fluxes, then Q, then the two parts of the spectrum."""
        self.sound = {a: Pointwise(own) for a, own in spectra.items() if own[1].has(*law.values)}
        """By axis, the spectrum of a system whose speed of sound depends on the state."""
        self.densities, self.has_rest = law.densities, any(each != 0 for each in law.rest)
        alone = law.conserved == law.values and len(self.densities) == 1
        self.carrier = self.densities[0] if alone else None
        """The density that the other channels are amounts of."""


class RiemannRates(ShockRates):
    """The rates of Q, from the channels."""

    def __init__(
        self, balance: Balance, formulas: LawFormulas, grid: Grid, options: Options
    ) -> None:
        super().__init__(balance, formulas.sides, grid, options)
        self._densities, self._carrier = formulas.densities, formulas.carrier
        self._has_rest = formulas.has_rest
        self._sound: dict[str, Evaluation] = {}
        for name, sound in formulas.sound.items():
            line, positions = self.lines[name], grid.centres
            numbers = torch.arange(-weno.GHOSTS, line.axis.cells + weno.GHOSTS)
            positions[line.index] = positions[line.index][numbers.clamp(0, line.axis.cells - 1)]
            self._sound[name] = sound.on(grid, positions, options)

    def __call__(self, state: Tensor, time: float | Tensor) -> Tensor:
        outflows = [line.divergence(self.face_flux(state, time, line)[0]) for line in self.swept]
        outflow = functools.reduce(torch.add, outflows)
        if not self._has_rest:
            return -outflow
        rest = self.softened(state, time, self._sharp)
        return (rest.where(self._wet(state), 0) if self._densities else rest) - outflow

    def face_flux(self, state: Tensor, time: float | Tensor, line: Line) -> tuple[Tensor, Tensor]:
        padded, count = self.padded(state, time, line), line.axis.cells + 1
        lower, upper = self._guarded(padded, time, line)
        sides = torch.stack([line.end(upper, -1, count), line.end(lower, 1, count)])
        flux, amounts, mean, sound = self._at_sides(sides, time, line)
        if (unsound := sound < 0).any():
            means = [padded.narrow(line.dim, weno.GHOSTS - 1 + n, count) for n in (0, 1)]
            sides = torch.stack(means).where(unsound.any(0), sides)
            flux, amounts, mean, sound = self._at_sides(sides, time, line)
        spread = sound.abs().sqrt()
        slow, fast = (mean - spread).amin(0).clamp(max=0), (mean + spread).amax(0).clamp(min=0)
        span = (fast - slow).clamp(min=torch.finfo(state.dtype).tiny)
        jump = torch.addcmul(flux[1] - flux[0], fast, amounts[0] - amounts[1])
        return torch.addcmul(flux[0], slow / span, jump, value=-1), torch.maximum(fast, -slow)

    def faces(self, state: Tensor, time: float | Tensor, line: Line) -> tuple[Tensor, Tensor]:
        return self._guarded(self.padded(state, time, line), time, line)

    def _at_sides(self, sides: Tensor, time: float | Tensor, line: Line) -> list[Tensor]:
        """The fluxes, Q and the spectrum's two parts, of states `(2, batch, channels, ...)`."""
        channels = len(self._symbols)
        if channels == 1:
            sides = torch.cat([sides, torch.stack([sides[0].lerp(sides[1], s) for s in _BETWEEN])])
        values = dict(zip(self._symbols, sides.unbind(2), strict=True))
        found = torch.broadcast_tensors(*self._evaluations[line.axis.name](values, time))
        every = torch.stack(found, 2)
        if self._densities:
            every = every.where(self._wet(sides), 0)
        return list(every.split([channels, channels, 1, 1], 2))

    def thin(self, state: Tensor) -> Tensor:
        """`(batch, *cells)`"""
        density = state[:, self._densities[0]]
        return density < _THIN * density.max()

    def _wet(self, states: Tensor) -> Tensor:
        """One flag for all channels. What is NaN counts as wet, so that it is noticed."""
        dim = -1 - len(self.lines)
        densities = [states.narrow(dim, number, 1).abs() for number in self._densities]
        return ~functools.reduce(torch.logical_or, [d <= _DRY * d.max() for d in densities])

    def _reconstructed(self, padded: Tensor, line: Line) -> tuple[Tensor, Tensor]:
        def faces(values: Tensor) -> tuple[Tensor, Tensor]:
            floor = weno.smoothness_floor(values, len(self.lines))
            return weno.reconstruct(values, line.dim, floor)

        if self._carrier is None:
            return faces(padded)
        density = padded.narrow(1, self._carrier, 1)
        if density.min() > _THIN * density.max():
            return faces(padded)
        specific = (padded / density).where(self._wet(padded), 0)
        specific[:, self._carrier] = density[:, 0]
        found = faces(specific)
        for each in found:
            own = each[:, self._carrier].clone()
            each *= own[:, None]
            each[:, self._carrier] = own
        return found

    def _guarded(self, padded: Tensor, time: float | Tensor, line: Line) -> tuple[Tensor, Tensor]:
        lower, upper = self._reconstructed(padded, line)
        if not (sound := self._sound.get(line.axis.name)):
            return lower, upper
        drift, squares = sound(dict(zip(self._symbols, padded.unbind(1), strict=True)), time)
        least, most = _extremes_of_five(squares[:, None], line.dim)
        means = padded.narrow(line.dim, 2, lower.shape[line.dim])
        lower, upper = _flattened(padded, lower, upper, drift, most, line.dim)
        share = (_STEEP * least > most).to(means.dtype)
        for number in self._densities:
            mean = means[:, number, None]
            reach = torch.maximum(
                *((face[:, number, None] - mean).abs() for face in (lower, upper))
            )
            share = share.fmin(_REACH * mean.abs() / reach)
        return means.lerp(lower, share), means.lerp(upper, share)


def _flattened(
    padded: Tensor, lower: Tensor, upper: Tensor, drift: Tensor, squares: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """With minmod slopes in the cells at a shock, behind which polynomials would ring."""
    count, drift = lower.shape[dim], drift.expand_as(padded[:, 0])[:, None]
    drop = drift.narrow(dim, 0, count) - drift.narrow(dim, 4, count)
    shocked = drop > _SHOCK * squares.abs().sqrt()
    before, centre, after = (padded.narrow(dim, start, count) for start in (1, 2, 3))
    left = (centre - before) / 2
    half = ((after - centre) / 2).clamp(left.clamp(max=0), left.clamp(min=0))
    return (centre - half).where(shocked, lower), (centre + half).where(shocked, upper)


def _extremes_of_five(values: Tensor, dim: int) -> list[Tensor]:
    """The least and the greatest of each five neighbours along `dim`."""
    found = []
    for pick in (torch.minimum, torch.maximum):
        part = values
        for shift in (1, 1, 2):
            count = part.shape[dim] - shift
            part = pick(part.narrow(dim, 0, count), part.narrow(dim, shift, count))
        found.append(part)
    return found
