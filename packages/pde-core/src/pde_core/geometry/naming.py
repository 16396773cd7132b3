"""From the keys of `[conditions]` to places: names, commas, `where` and `boundary`."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.errors import ProblemError, located, suggestion
from pde_core.geometry.arrays import Flags, Floats
from pde_core.geometry.domain import Domain
from pde_core.geometry.places import Mask, Place, boundary_place, initial_place
from pde_core.geometry.shapes import Ball


class Predicate(Protocol):
    """Reads the text after `where`."""

    def test(self, text: str) -> Callable[[Tensor], Tensor]:
        """A test of points `(n, len(space))`."""

    def cuts(self, text: str, domain: Domain) -> list[list[float]]:
        """Along each axis, positions that a search for the part must not step over."""


_EASILY_FOUND = 1 / 32
"""A part as wide as this share of the domain shows without cuts."""

_Claim = tuple[str, Mask | None]
"""A piece, or "initial" or "boundary", with the test for the part that is meant."""


def places_for(
    keys: Sequence[str], domain: Domain, predicate: Predicate
) -> list[tuple[str, Place]]:
    """Each key with its place, or with two if it joins `initial` to some of the boundary.

    `boundary` is what the other keys leave.
    """
    claims: dict[str, list[_Claim]] = {}
    for key in keys:
        with located(f"'{key}'"):
            claims[key] = _claims(key, domain, predicate)
            for piece, _ in claims[key]:
                if piece not in (*domain.pieces, "initial", "boundary"):
                    axis = domain.names[piece[0]]
                    raise ProblemError(
                        f"{axis} is periodic, so {domain.pieces_text(piece)} takes no condition; "
                        f"remove the condition, or {axis} from domain.periodic"
                    )
    domain = _with_cuts(domain, keys, predicate)
    everything = [claim for group in claims.values() for claim in group]
    named = [claim for claim in everything if claim[0] != "boundary"]
    partly = [mask for piece, mask in everything if piece == "boundary" and mask]
    places = []
    for key, group in claims.items():
        resolved = [claim for claim in group if claim[0] != "boundary"]
        for mask in (mask for piece, mask in group if piece == "boundary"):
            taken = [] if mask else [(piece, part) for piece in domain.pieces for part in partly]
            resolved += [(piece, _both(rest, mask)) for piece, rest in _rest(domain, named + taken)]
        with located(f"'{key}'"):
            for initial in dict.fromkeys(piece == "initial" for piece, _ in group):
                alike = [claim for claim in resolved if (claim[0] == "initial") == initial]
                places.append((key, _place(key, domain, alike)))
    return places


def read_place(key: str, domain: Domain, predicate: Predicate) -> Place:
    """A part of the boundary on its own: `boundary` is all of it, and sides may be periodic."""
    resolved: list[_Claim] = []
    for piece, mask in _claims(key, domain, predicate):
        if piece == "initial":
            raise ProblemError("`initial` is no part of the boundary; use `at = { t = ... }`")
        pieces = [wall for wall, _ in _rest(domain, [])] if piece == "boundary" else [piece]
        resolved += [(name, mask) for name in pieces]
    return _place(key, _with_cuts(domain, [key], predicate), resolved)


def uncovered(domain: Domain, places: Sequence[Place]) -> Place | None:
    """The part of the boundary that none of `places` holds, named by its pieces."""
    claims = [claim for place in places for claim in place.masks.items()]
    rest = boundary_place("", places[0].domain if places else domain, dict(_rest(domain, claims)))
    return rest and attrs.evolve(rest, name=domain.pieces_text(*rest.pieces))


def tests_in(key: str) -> list[tuple[str, str]]:
    """Each name in `key` that a `where` covers, with the text of that test."""
    return [(name, text) for name, text in tested(key) if text is not None]


def _with_cuts(domain: Domain, keys: Sequence[str], predicate: Predicate) -> Domain:
    found = [predicate.cuts(text, domain) for key in keys for _, text in tests_in(key)]
    ends = [domain.bounds[axis] for axis in domain.space]
    cuts = tuple(np.unique(np.concatenate(along)) for along in zip(ends, *found, strict=True))
    narrow = any(np.diff(along).min() < _EASILY_FOUND * np.ptp(along) for along in cuts)
    return attrs.evolve(domain, cuts=cuts) if narrow else domain


def _place(key: str, domain: Domain, claims: Sequence[_Claim]) -> Place:
    masks = {piece: _either([m for p, m in claims if p == piece]) for piece, _ in claims}
    if "initial" in masks:
        place = initial_place(key, domain, masks["initial"])
    else:
        place = boundary_place(key, domain, masks)
    if place is not None:
        return place
    if not domain.walls.patches and "initial" not in masks:
        raise ProblemError("has no points, as the domain has no boundary; remove it")
    if re.search(r"\bwhere\b", key):
        raise ProblemError("has no points: the test after `where` holds on no stretch of it")
    if "boundary" in key:
        raise ProblemError("has no points, as other places name all of the boundary; remove it")
    raise ProblemError("has no points: no part of it lies on the boundary of the region")


def _claims(key: str, domain: Domain, predicate: Predicate) -> list[_Claim]:
    claims: list[_Claim] = []
    for name, text in tested(key):
        named = _named(name, domain)
        mask = None if text is None else _on_arrays(predicate.test(text))
        claims += [(piece, _both(own, mask)) for piece, own in named]
    return claims


def tested(key: str) -> list[tuple[str, str | None]]:
    """Each name with its test. A `where` applies to the names before it, back to the last."""
    found, text = [], None
    for name, *test in reversed(_items(key)):
        text = test[0] if test else text
        found.append((name, text))
    return found[::-1]


def _items(key: str) -> list[list[str]]:
    """Split at the commas that are outside brackets, and each item into its name and any test."""
    depth, breaks = 0, [-1]
    for position, character in enumerate(key):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            breaks.append(position)
    items = (key[start + 1 : end] for start, end in zip(breaks, [*breaks[1:], None], strict=True))
    return [re.split(r"\s+where\b\s*", item.strip(), maxsplit=1) for item in items]


def _named(name: str, domain: Domain) -> list[_Claim]:
    sides = [f"{axis}_{end}" for axis in domain.space for end in ("min", "max")]
    shapes = [shape for shape in domain.body.shapes if shape.isidentifier() and domain.space]
    if name == "initial" and not domain.timed:
        raise ProblemError("the domain has no time; add `t = [0, 1]` to it, or remove `initial`")
    written = {domain.pieces_text(side): side for side in sides}
    if name not in ("initial", "boundary", *written, *shapes):
        known = [*(["initial", "final"] if domain.timed else []), "boundary", *written, *shapes]
        hint = (
            "The ends of time are `initial` and `final`."
            if name in ("t_min", "t_max")
            else suggestion(name, known)
        )
        raise ProblemError(f"there is no place '{name[:40]}'. {hint}")
    name = written.get(name, name)
    if name == "box":
        return [(piece, None) for piece, _ in _rest(domain, []) if piece in sides]
    if name in sides and "box" not in shapes and not domain.patches(name):
        # With no box, a side is the flat part of the boundary that lies on the bounding box.
        axis, end = divmod(sides.index(name), 2)
        level, slack = domain.bounds[name[0]][end], 2 * domain.body.slack
        flat = {
            patch.piece: None for patch in domain.body.patches if not isinstance(patch.face, Ball)
        }
        return [(piece, lambda points: np.abs(points[:, axis] - level) <= slack) for piece in flat]
    if name not in ("initial", "boundary") and not domain.patches(name):
        raise ProblemError(
            f"no part of {domain.pieces_text(name)} lies on the boundary of the region,"
            " so it has no points"
        )
    return [(name, None)]


def _rest(domain: Domain, claims: Sequence[_Claim]) -> list[_Claim]:
    """The walls, less what the claims take."""
    rest: list[_Claim] = []
    for piece in dict.fromkeys(patch.piece for patch in domain.walls.patches):
        taken = [mask for other, mask in claims if other == piece]
        if not taken:
            rest.append((piece, None))
        elif mask := _either(taken):
            rest.append((piece, _negated(mask)))
    return rest


def _on_arrays(test: Callable[[Tensor], Tensor]) -> Mask:
    def mask(points: Floats) -> Flags:
        flags = test(torch.from_numpy(points)).numpy()
        return np.broadcast_to(flags, len(points)).astype(bool)

    return mask


def _negated(mask: Mask) -> Mask:
    return lambda points: ~mask(points)


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return first or second
    return lambda points: first(points) & second(points)


def _either(masks: Sequence[Mask | None]) -> Mask | None:
    parts = [mask for mask in masks if mask is not None]
    if len(parts) < len(masks):
        return None
    return lambda points: np.asarray(np.any([mask(points) for mask in parts], axis=0))
