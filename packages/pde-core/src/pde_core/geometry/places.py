"""A place where a condition holds: the initial time, or a part of the boundary."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.errors import located
from pde_core.geometry.arrays import Flags, Floats, Indices, as_floats
from pde_core.geometry.domain import Domain
from pde_core.geometry.mixtures import Mixture
from pde_core.geometry.patches import Patch
from pde_core.geometry.streams import Stream

Mask = Callable[[Floats], Flags]
"""Says which of some points `(n, len(coordinates))` belong."""

_PROBES = 8192


@attrs.frozen(eq=False)
class Place:
    name: str
    domain: Domain = attrs.field(repr=False)
    initial: bool
    masks: Mapping[str, Mask | None] = attrs.field(repr=False)
    """By piece: the test for the part that belongs, or None where all of it does."""
    mixture: Mixture = attrs.field(repr=False)
    share: float = 1.0
    """The part of the mixture (at the initial time: of the space) that passes the masks."""

    @property
    def pieces(self) -> tuple[str, ...]:
        return () if self.initial else tuple(self.masks)

    @property
    def whole(self) -> bool:
        """Whether no `where` cuts any of its pieces."""
        return all(mask is None for mask in self.masks.values())

    @property
    def measure(self) -> float:
        """Its length, area or volume in space, averaged over time. An end of an interval counts 1."""
        return self.share * (self.domain.volume if self.initial else self.mixture.measure)

    def holds(self, piece: str, points: Tensor) -> Tensor:
        """Which of `points` on `piece` (or "initial") belong. Without a time they are at the start."""
        flags = np.full(len(points), piece in self.masks)
        if mask := self.masks.get(piece):
            coordinates = as_floats(points)
            if coordinates.shape[1] < len(self.domain.bounds):
                coordinates = _at_time(coordinates, self.domain.bounds["t"][0])
            flags = mask(coordinates)
        return torch.from_numpy(flags).to(points.device)

    def sample(
        self,
        count: int,
        stream: Stream,
        balanced: bool = False,
        during: tuple[float, float] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Uniform float64 points `(count, len(coordinates))` and normals `(count, len(space))`.

        With `balanced`, half of the points go to the pieces in equal parts. `during` replaces the
        interval of time; initial points then lie at its start. Their normals are zero.
        """
        domain, dimensions = self.domain, len(self.domain.space)
        start, end = during or domain.bounds.get("t", (0.0, 0.0))
        along = max(dimensions - 1, 1)

        def at_start(unit: Floats) -> Floats:
            points = domain.stretch(unit)
            points[:, -1] = start
            if mask := self.masks["initial"]:
                points = points[mask(_at_time(points[:, :-1], domain.bounds["t"][0]))]
            return np.hstack([points, np.zeros((len(points), dimensions))])

        def on_boundary(unit: Floats) -> Floats:
            points, normals, index, kept = self.mixture.draw(unit[:, :along], balanced)
            points = np.hstack([points, start + (end - start) * unit[:, along:]])
            if self.share < 1:
                kept &= self._passes(points, index)
            return np.hstack([points, normals])[kept]

        if self.initial:
            propose, columns, rate = at_start, dimensions + 1, domain.body.fill
        else:
            propose, columns, rate = on_boundary, along + domain.timed, self.mixture.rate
        with located(f"'{self.name}'"):
            rows = stream.child(self.name).accepted(count, columns, propose, rate * self.share)
        points, normals = rows[:, : -dimensions or None], rows[:, len(domain.bounds) :]
        return torch.from_numpy(points.copy()), torch.from_numpy(normals.copy())

    def _passes(self, points: Floats, index: Indices) -> Flags:
        passed = np.ones(len(points), dtype=bool)
        for number, patch in enumerate(self.mixture.patches):
            if mask := self.masks[patch.piece]:
                passed[index == number] = mask(points[index == number])
        return passed

    def quadrature(self, time: float | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Points, normals and weights `(n,)` for integrals over a part of the boundary at `time`."""
        rules = [patch.quadrature() for patch in self.mixture.patches]
        points, normals, weights = (np.concatenate(arrays) for arrays in zip(*rules, strict=True))
        if time is not None:
            points = _at_time(points, time)
        if self.share < 1:
            index = np.repeat(np.arange(len(rules)), [len(rule[2]) for rule in rules])
            weights = weights * self._passes(points, index)
        return torch.from_numpy(points), torch.from_numpy(normals), torch.from_numpy(weights)


def _at_time(points: Floats, time: float | Floats) -> Floats:
    return np.column_stack([points, np.broadcast_to(time, len(points))])


def initial_place(name: str, domain: Domain, mask: Mask | None) -> Place | None:
    share = 1.0
    if mask is not None:
        points = domain.interior(8 * _PROBES, Stream(0)).numpy()[:, :-1]
        share = float(mask(_at_time(points, domain.bounds["t"][0])).mean())
    masks = {"initial": mask if share < 1 else None}
    return Place(name, domain, True, masks, Mixture(()), share) if share else None


def boundary_place(name: str, domain: Domain, masks: Mapping[str, Mask | None]) -> Place | None:
    """The parts of the pieces that pass their masks, or None if there are none."""
    patches: list[Patch] = []
    needed: dict[str, Mask | None] = {}
    passing = 0.0
    for piece, mask in masks.items():
        pairs = [_masked(patch, domain, mask) for patch in domain.patches(piece)]
        if parts := [part for part, _ in pairs if part is not None]:
            patches += parts
            passing += sum(part.measure * share for part, share in pairs if part is not None)
            uncut = parts == domain.patches(piece) and all(share == 1 for _, share in pairs)
            needed[piece] = None if uncut else mask
    mixture = Mixture(tuple(patches))
    if not passing:
        return None
    share = passing / mixture.measure
    return Place(name, domain, False, needed, mixture, share if share < 1 - 1e-12 else 1.0)


def _masked(patch: Patch, domain: Domain, mask: Mask | None) -> tuple[Patch | None, float]:
    """The part of a patch that ever passes the mask, and the share of the time for which it does."""
    if mask is None:
        return patch, 1.0
    if not domain.timed:
        return patch.restricted(lambda points, _: mask(points)), 1.0
    start, end = domain.bounds["t"]
    unit = Stream(0).floats(_PROBES, len(domain.space))
    probes, times = patch.draw(unit[:, 1:])[0], start + (end - start) * unit[:, 0]
    middle = (start + end) / 2
    if (mask(_at_time(probes, times)) == mask(_at_time(probes, middle))).all():
        return patch.restricted(lambda points, _: mask(_at_time(points, middle))), 1.0
    # A place that moves keeps its whole patch, and its points are tested as they are drawn.
    share = float(mask(_at_time(probes, times)).mean())
    return (patch if share else None), min(share, 1 - 1 / _PROBES)
