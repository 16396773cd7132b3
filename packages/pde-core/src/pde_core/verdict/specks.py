"""Features that are narrow along so many axes at once that no set of points would meet them."""

import math

from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures
from pde_core.statement import Problem

_FOLLOWED = 3
"""Points are crowded axis by axis, which finds a feature that is narrow along up to this many."""

_LEAST_SHARE = 1e-3
"""Of the volume. A step of training has some thousands of points."""


_CELLS_ACROSS = 3
"""A bump is about this many times as wide as the cells that it asks for."""


def specks(problem: Problem, features: Features) -> list[str]:
    """A doubt, if there may be one."""
    shares = [_share(features[axis]) for axis in problem.domain.space]
    if sum(share < 1 for share in shares) <= _FOLLOWED or math.prod(shares) >= _LEAST_SHARE:
        return []
    return [
        f"The problem has narrow features along more than {_FOLLOWED} axes. Together they may fill"
        f" only {math.prod(shares):.1g} of the volume, which points cannot be relied on to find."
    ]


def _share(features: AxisFeatures) -> float:
    """Of an axis, what its finest feature covers."""
    finest = min((span.size for span in features.spans), default=math.inf)
    lengths = [span.high - span.low for span in features.spans if span.size <= 2 * finest]
    return min(max([_CELLS_ACROSS * finest, *lengths]) / features.length, 1.0)
