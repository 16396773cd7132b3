"""How a problem reaches the files that it names. The caller supplies the loader."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Loader(Protocol):
    def table(self, name: str) -> dict[str, NDArray[np.float64]]:
        """The columns of a CSV file, by header."""

    def triangles(self, name: str) -> NDArray[np.float64]:
        """The corners `(n, 3, 3)` of the triangles of an STL file."""
