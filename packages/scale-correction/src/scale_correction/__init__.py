"""Scale-PINN's sequential correction, and the optimizers that make it fast."""

from scale_correction.correction import Memory, SequentialCorrection, corrected_term
from scale_correction.flat import Flat
from scale_correction.gauss_newton import GaussNewton, Term
from scale_correction.soap import Soap

__version__ = "0.3.0"
__all__ = [
    "Flat",
    "GaussNewton",
    "Memory",
    "SequentialCorrection",
    "Soap",
    "Term",
    "corrected_term",
]
