"""Low-discrepancy points that depend on a seed and an index, and on no state."""

import functools
import hashlib
from collections.abc import Callable

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.geometry.arrays import Floats

_BITS = 52
_LARGEST_PROPOSAL = 1 << 20
_ATTEMPTS = 12


@functools.lru_cache(maxsize=32)
def _sobol_digits(exponent: int, dimensions: int) -> NDArray[np.int64]:
    engine = torch.quasirandom.SobolEngine(dimensions)
    return (engine.draw(1 << exponent, dtype=torch.float64) * 2.0**_BITS).long().numpy()


@attrs.frozen
class Stream:
    """Sobol points under a random digital shift. Equal streams give equal points."""

    seed: int
    index: int = 0
    branch: str = ""

    def child(self, name: object) -> "Stream":
        """An independent stream, for another use in the same step."""
        return Stream(self.seed, self.index, f"{self.branch}/{name}")

    def unit(self, count: int, dimensions: int) -> Tensor:
        """Float64 points `(count, dimensions)` strictly inside the unit cube."""
        return torch.from_numpy(self.floats(count, dimensions))

    def floats(self, count: int, dimensions: int) -> Floats:
        """The points of `unit` as a NumPy array."""
        if dimensions == 0:
            return np.zeros((count, 0))
        key = f"{self.seed},{self.index},{self.branch}".encode()
        shift = np.frombuffer(hashlib.shake_128(key).digest(8 * dimensions), "<i8")
        digits = _sobol_digits(max(count - 1, 255).bit_length(), dimensions)[:count]
        return np.asarray(((digits ^ (shift & ((1 << _BITS) - 1))) + 0.5) * 2.0**-_BITS)

    def accepted(
        self, count: int, dimensions: int, propose: Callable[[Floats], Floats], rate: float
    ) -> Floats:
        """The first `count` rows that `propose` makes of unit points; it keeps about `rate`."""
        found: list[Floats] = []
        missing, failures, stream = count, 0, self
        while failures < _ATTEMPTS:
            size = missing if rate >= 1 else int(1.05 * missing / rate) + 16
            rows = propose(stream.floats(min(size, _LARGEST_PROPOSAL), dimensions))[:missing]
            found.append(rows)
            missing -= len(rows)
            if missing == 0:
                return np.concatenate(found)
            failures += len(rows) == 0
            rate, stream = rate / 2, self.child(len(found))
        raise ProblemError("no points lie there")
