"""Affine Fourier networks, as ordinary `nn.Module`s.

>>> import torch
>>> network = build_network(NetworkSettings(), {"x": (0, 2), "t": (0, 1)}, 3, periodic=["x"])
>>> left, right = network(torch.tensor([[0.0, 0.5], [2.0, 0.5]]))
>>> len(left), torch.allclose(left, right, atol=1e-5)
(3, True)
"""

from affine_fourier.affine import parse_affine
from affine_fourier.box_features import BoxFeatures
from affine_fourier.box_tree import BoxTree
from affine_fourier.continuing import continue_from
from affine_fourier.features import GaussianFeatures, SineFeatures
from affine_fourier.inputs import Inputs
from affine_fourier.network import NetworkSettings, build_network
from affine_fourier.patchwork import Patchwork, Sides
from affine_fourier.trunks import Branched, Concatenated, Plain

__version__ = "0.2.0"
__all__ = [
    "BoxFeatures",
    "BoxTree",
    "Branched",
    "Concatenated",
    "GaussianFeatures",
    "Inputs",
    "NetworkSettings",
    "Patchwork",
    "Plain",
    "Sides",
    "SineFeatures",
    "build_network",
    "continue_from",
    "parse_affine",
]
