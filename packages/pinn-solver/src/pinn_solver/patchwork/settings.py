"""The table `[network]` of a patchwork, and which keys of `[training]` serve it too."""

from typing import Literal

import attrs

from affine_fourier.box_features import FREQUENCY
from pde_core.runtime.settings import between, setting

SHARED_KEYS = ("seed", "steps", "effort", "target", "threads", "device")


@attrs.frozen
class PatchworkSettings:
    kind: Literal["patchwork"] = setting("patchwork", "Names this network.")
    degree: int | None = setting(
        None,
        "The top multiple of the frequency. Derived: it rises where that pays.",
        between(4, 16),
    )
    frequency: float = setting(
        FREQUENCY, "In radians over half a box; 0 gives powers of x instead.", between(0, 1)
    )
