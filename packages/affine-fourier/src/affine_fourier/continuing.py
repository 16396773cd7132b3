"""Hand a trained network's function on to one that is wider, or built for other bounds."""

import torch
from torch import nn

from affine_fourier.features import SineFeatures
from affine_fourier.inputs import Inputs


@torch.no_grad()
def continue_from(parent: nn.Module, child: nn.Module) -> None:
    """Make `child` compute what `parent` does. Its new units keep their weights, but feed nothing.

    Both come from `build_network`, and differ only in widths and in the bounds of coordinates
    that are not periodic. Fixed Gaussian features cannot move, so the child takes over the
    parent's bounds with them.
    """
    for old, new in zip(parent.parameters(), child.parameters(), strict=True):
        new[: len(old)] = 0
        new[tuple(map(slice, old.shape))] = old
    before, after, features = parent.inputs, child.inputs, child.features
    assert isinstance(before, Inputs)
    assert isinstance(after, Inputs)
    if not isinstance(features, SineFeatures):
        for kept, buffer in zip(parent.buffers(), child.buffers(), strict=True):
            buffer.copy_(kept)
        return
    inherited = len(parent.get_parameter("features.phase.weight"))
    weight = child.get_parameter("features.phase.weight")[:inherited, : after.affine]
    bias = child.get_parameter("features.phase.bias")[:inherited]
    # Write the old inputs as an affine function of the new ones, and fold that into the layer.
    old_matrix, old_shift, matrix, shift = (
        tensor[: after.affine].double()
        for tensor in (before.matrix, before.shift, after.matrix, after.shift)
    )
    units = matrix.norm(dim=0).clamp(min=1e-300)
    change = ((old_matrix - matrix) / units) @ torch.linalg.pinv(matrix / units)
    change += torch.eye(after.affine, dtype=change.dtype, device=change.device)
    bias += weight @ (old_shift - change @ shift).to(weight)
    weight.copy_(weight @ change.to(weight))
