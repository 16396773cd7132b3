"""A module's trainable parameters as one vector."""

import torch
from torch import Tensor, nn

from pde_core.derivatives import Pointwise


class Flat:
    """Moves the parameters into `vector` and leaves views of it in the module."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.vector = torch.cat([p.detach().flatten() for p in self.named.values()])
        for name, view in self.split(self.vector).items():
            self.named[name].data = view

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        pieces = vector.split([parameter.numel() for parameter in self.named.values()])
        return {
            name: piece.view(parameter.shape)
            for (name, parameter), piece in zip(self.named.items(), pieces, strict=True)
        }

    def at(self, vector: Tensor) -> Pointwise:
        """The module as it would be with the parameters `vector`."""
        parameters = self.split(vector)
        return lambda points: torch.func.functional_call(self.module, parameters, (points,))
