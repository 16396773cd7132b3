"""Scale-PINN's sequential correction, and the optimizers that make it fast.

One Gauss-Newton step on the corrected residual of f' = −4 f is a backward Euler step of length τ:

>>> import torch
>>> flat, x = Flat(torch.nn.Linear(1, 1, bias=False).double()), torch.ones(1, 1).double()
>>> before = flat.module(x).item()
>>> term = corrected_term(flat, lambda f, points: 4 * f(points), Memory(tau=0.25), x)
>>> loss = GaussNewton(damping=1e-12, floor=0).step(flat.vector, [term])
>>> round(flat.module(x).item() / before, 6)
0.5
"""

from scale_correction.correction import Memory, SequentialCorrection, corrected_term
from scale_correction.flat import Flat
from scale_correction.gauss_newton import GaussNewton, Term
from scale_correction.soap import Soap
from scale_correction.sparse_coupled import CoupledJacobian
from scale_correction.sparse_gauss_newton import SparseModel, sparse_gauss_newton
from scale_correction.sparse_jacobian import Rows, SparseJacobian

__version__ = "0.3.0"
__all__ = [
    "CoupledJacobian",
    "Flat",
    "GaussNewton",
    "Memory",
    "Rows",
    "SequentialCorrection",
    "Soap",
    "SparseJacobian",
    "SparseModel",
    "Term",
    "corrected_term",
    "sparse_gauss_newton",
]
