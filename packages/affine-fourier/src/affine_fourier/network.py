"""The affine Fourier network: inputs, then features, then a trunk that sees only the features."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Literal

import attrs
import torch
from torch import nn

from affine_fourier.features import MAX_FEATURES, GaussianFeatures, SineFeatures
from affine_fourier.inputs import Inputs
from affine_fourier.trunks import Branched, Concatenated, Plain
from pde_core.errors import ProblemError, located
from pde_core.runtime.settings import between, positive, setting

MAX_WIDTH = 1024
MAX_LAYERS = 16


@attrs.frozen
class NetworkSettings:
    inputs: str = setting("", "Affine expressions, split by `;`. Blank: the coordinates.")
    normalize: bool = setting(True, "Map each coordinate's bounds to [0, 1] first.")
    periodic: bool = setting(True, "Build periods in exactly; otherwise they join the loss.")
    kind: Literal["sine", "gaussian"] = setting(
        "sine", "Trained `sine` or fixed `gaussian` features."
    )
    features: int = setting(32, "How many features.", between(1, MAX_FEATURES))
    multiplier: float = setting(0.5, "The features' starting frequency.", positive)
    trunk: Literal["plain", "branched", "concatenated"] = setting(
        "plain", "`plain`, `branched` or `concatenated`."
    )
    hidden: tuple[int, ...] = setting((24, 24), "Widths of the layers.", between(1, MAX_WIDTH))
    branch: tuple[int, ...] = setting((), "Widths in each field's branch.", between(1, MAX_WIDTH))
    activation: Literal["silu", "tanh", "softplus", "sine"] = setting(
        "sine", "`silu`, `tanh`, `softplus` or `sine`."
    )
    output_gain: float = setting(0.1, "Scales the output layer's starting weights.", positive)

    def __attrs_post_init__(self) -> None:
        if len(self.hidden) + len(self.branch) > MAX_LAYERS:
            raise ProblemError(f"the limit is {MAX_LAYERS} layers")
        if self.branch and self.trunk != "branched":
            raise ProblemError("'branch' needs trunk = \"branched\"")
        if not self.hidden and self.trunk == "concatenated":
            raise ProblemError("a concatenated trunk needs 'hidden' layers")

    def widened(self, factor: float) -> "NetworkSettings":
        def wider(width: int, limit: int = MAX_WIDTH) -> int:
            return min(round(width * factor), limit)

        return attrs.evolve(
            self,
            features=wider(self.features, MAX_FEATURES) if self.kind == "sine" else self.features,
            hidden=tuple(map(wider, self.hidden)),
            branch=tuple(map(wider, self.branch)),
        )


def build_network(
    settings: NetworkSettings,
    bounds: Mapping[str, tuple[float, float]],
    outputs: int,
    periodic: Collection[str] = (),
    generator: torch.Generator | None = None,
    dtype: torch.dtype = torch.float32,
) -> nn.Sequential:
    """Physical points `(n, len(bounds))` to fields `(n, outputs)`.

    Its parts are `inputs`, `features` and `trunk`; assign any module to `trunk` to replace it.
    """
    with located("network.inputs"):
        exact = periodic if settings.periodic else ()
        inputs = Inputs(bounds, settings.inputs, settings.normalize, exact)
    kind = SineFeatures if settings.kind == "sine" else GaussianFeatures
    features = kind(inputs.width, settings.features, settings.multiplier, generator)
    shape = (features.width, settings.hidden, outputs, settings.activation, generator)
    trunk: nn.Module
    if settings.trunk == "branched":
        trunk = Branched(*shape, settings.branch)
    else:
        trunk = Plain(*shape) if settings.trunk == "plain" else Concatenated(*shape)
    for name, weight in trunk.named_parameters():
        if "output" in name:
            weight.detach().mul_(settings.output_gain)
    return nn.Sequential(OrderedDict(inputs=inputs, features=features, trunk=trunk)).to(dtype)
