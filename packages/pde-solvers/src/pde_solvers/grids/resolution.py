"""How finely equal cells must sample the given data, so that no feature slips between them."""

from collections.abc import Mapping

from pde_core import Problem, find_features
from pde_core.analysis.grading import AxisFeatures

_FINEST = 1 << 14
_AT_FIRST = 2
"""A first grid may be this many times coarser than its features ask: it is refined."""


def resolving(problem: Problem, least: Mapping[str, int]) -> dict[str, int]:
    """For each axis, `least` doubled until its cells show the narrowest feature."""
    features = find_features(problem)
    return {axis: doubled_to_show(features[axis], count) for axis, count in least.items()}


def doubled_to_show(features: AxisFeatures, count: int) -> int:
    size = _AT_FIRST * min((span.size for span in features.spans), default=features.length)
    while count < _FINEST and features.length > size * count:
        count *= 2
    return count
