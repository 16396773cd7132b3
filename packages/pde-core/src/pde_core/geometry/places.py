"""A place where a condition holds: the initial time, or a part of the boundary."""

from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Flags, Floats, as_floats
from pde_core.geometry.domain import Domain
from pde_core.geometry.mixtures import Mixture
from pde_core.geometry.patches import Patch
from pde_core.geometry.streams import Stream

Mask = Callable[[Floats], Flags]
"""Says which of some points `(n, len(space))` belong."""

_PROBES = 1 << 16


@attrs.frozen(eq=False)
class Place:
    name: str
    domain: Domain = attrs.field(repr=False)
    masks: Mapping[str, Mask | None] = attrs.field(repr=False)
    """By piece (or "initial"): the test for the part that belongs, or None where all of it does."""
    mixture: Mixture = attrs.field(repr=False)
    measure: float
    """Its length, area or volume in space. An end of an interval counts 1."""

    @property
    def initial(self) -> bool:
        return "initial" in self.masks

    @property
    def pieces(self) -> tuple[str, ...]:
        return () if self.initial else tuple(self.masks)

    @property
    def whole(self) -> bool:
        """Whether no `where` cuts any of its pieces."""
        return all(mask is None for mask in self.masks.values())

    def holds(self, piece: str, points: Tensor) -> Tensor:
        """Which of `points` `(n, ≥ len(space))` on `piece`, or at "initial", belong."""
        flags = np.full(len(points), piece in self.masks)
        if mask := self.masks.get(piece):
            flags = mask(as_floats(points)[:, : len(self.domain.space)])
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
        domain = self.domain.during(*during) if during else self.domain
        dimensions, width = len(domain.space), len(domain.bounds)
        along = max(dimensions - 1, 1)

        def at_start(unit: Floats) -> Floats:
            points = domain.stretch(unit)
            points[:, -1] = domain.bounds["t"][0]
            if mask := self.masks["initial"]:
                points = points[mask(points[:, :dimensions])]
            return np.hstack([points, np.zeros((len(points), dimensions))])

        def on_boundary(unit: Floats) -> Floats:
            points, normals, _, kept = self.mixture.draw(unit[:, :along], balanced)
            return np.hstack([points, domain.beyond_space(unit[:, along:]), normals])[kept]

        stream = stream.child(self.name)
        if self.initial:
            rate = domain.body.fill * self.measure / domain.volume
            rows = stream.accepted(count, width, at_start, rate)
        else:
            rows = stream.accepted(
                count, along + width - dimensions, on_boundary, self.mixture.rate
            )
        return torch.from_numpy(rows[:, :width].copy()), torch.from_numpy(rows[:, width:].copy())

    def quadrature(self) -> tuple[Tensor, Tensor, Tensor]:
        """Points and normals `(n, len(space))`, and weights `(n,)`, for boundary integrals."""
        rules = zip(*(patch.quadrature() for patch in self.mixture.patches), strict=True)
        points, normals, weights = (torch.from_numpy(np.concatenate(arrays)) for arrays in rules)
        return points, normals, weights


def initial_place(name: str, domain: Domain, mask: Mask | None) -> Place | None:
    """The part of the space that passes the mask, or None if there is none."""
    space = slice(len(domain.space))
    share = float(mask(domain.interior(_PROBES, Stream(0)).numpy()[:, space]).mean()) if mask else 1
    masks = {"initial": mask if share < 1 else None}
    return Place(name, domain, masks, Mixture(()), share * domain.volume) if share else None


def boundary_place(name: str, domain: Domain, masks: Mapping[str, Mask | None]) -> Place | None:
    """The parts of the pieces that pass their masks, or None if there are none."""
    patches: list[Patch] = []
    needed: dict[str, Mask | None] = {}
    for piece, mask in masks.items():
        whole = domain.patches(piece)
        if parts := [part for patch in whole if (part := masked(patch, mask, domain.cuts))]:
            patches += parts
            needed[piece] = None if parts == whole else mask
    mixture = Mixture(tuple(patches))
    return Place(name, domain, needed, mixture, mixture.measure) if patches else None


def masked(patch: Patch, mask: Mask | None, cuts: Sequence[Floats]) -> Patch | None:
    """The part of `patch` that passes `mask`, if any, sought on cells that end at `cuts`."""
    if mask is None:
        return patch
    divided = patch.divided(cuts) if cuts else patch
    part = divided.restricted(lambda points, _: mask(points))
    return patch if part is divided else part
