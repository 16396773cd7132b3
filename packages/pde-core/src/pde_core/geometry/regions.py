"""Shapes combined by `+`, `-` and `&`, read from left to right unless brackets say otherwise."""

import re
from collections.abc import Collection, Mapping

import attrs
import numpy as np

from pde_core.errors import ProblemError, suggestion
from pde_core.geometry.arrays import Flags
from pde_core.geometry.shapes import Box, Shape

MOST_NAMES = 256
DEEPEST = 32
_FORM = 'join the names of shapes with +, - and &, as in "box - (hole + notch)"'


@attrs.frozen
class Region:
    """Terms, each a shape's name or a region, with the operator before it. The first has `+`."""

    terms: tuple[tuple[str, "str | Region"], ...]

    def inside(self, members: Mapping[str, Flags]) -> Flags:
        """Combine the inside tests of the shapes."""
        result: Flags = np.zeros((), dtype=bool)
        for operator, term in self.terms:
            flags = members[term] if isinstance(term, str) else term.inside(members)
            if operator == "+":
                result = result | flags
            else:
                result = result & (flags if operator == "&" else ~flags)
        return result

    def hull(self, shapes: Mapping[str, Shape]) -> Box:
        """A box that holds the region."""
        boxes = [
            shapes[term] if isinstance(term, str) else term.hull(shapes) for _, term in self.terms
        ]
        low, high = boxes[0].low, boxes[0].high
        for (operator, _), box in zip(self.terms, boxes, strict=True):
            if operator == "+":
                low, high = np.minimum(low, box.low), np.maximum(high, box.high)
            elif operator == "&":
                low, high = np.maximum(low, box.low), np.minimum(high, box.high)
        return Box(low, high)

    def uses(self) -> list[tuple[str, int]]:
        """Each shape's name, with −1 where it is taken away, which turns its normals round."""
        found: list[tuple[str, int]] = []
        for operator, term in self.terms:
            inner = [(term, 1)] if isinstance(term, str) else term.uses()
            found += [(name, -sign if operator == "-" else sign) for name, sign in inner]
        return list(dict.fromkeys(found))


def parse_region(text: object, names: Collection[str]) -> Region:
    if not isinstance(text, str):
        raise ProblemError(f"must be text: {_FORM}")
    tokens = re.findall(r"\w+|\S", text)
    if sum(token not in "+-&()" for token in tokens) > MOST_NAMES:
        raise ProblemError(f"names more than {MOST_NAMES} shapes, which is the limit")
    pending = ["", *reversed(tokens)]

    def unexpected(token: str) -> ProblemError:
        what = f"has an unexpected '{token[:40]}'" if token else "ends too early"
        return ProblemError(f"{what}; {_FORM}")

    def read(closing: str, depth: int) -> Region:
        if depth > DEEPEST:
            raise ProblemError(f"nests brackets more than {DEEPEST} deep, which is the limit")
        terms: list[tuple[str, str | Region]] = []
        operator = "+"
        while operator != closing:
            if operator not in ("+", "-", "&"):
                raise unexpected(operator)
            token = pending.pop()
            if token != "(" and not token.isidentifier():
                raise unexpected(token)
            if token != "(" and token not in names:
                hint = (
                    "Give the intervals that make it."
                    if token == "box"
                    else suggestion(token, names)
                )
                raise ProblemError(f"there is no shape '{token[:40]}'. {hint}")
            terms.append((operator, read(")", depth + 1) if token == "(" else token))
            operator = pending.pop()
        return Region(tuple(terms))

    return read("", 0)
