"""Scale-PINN's sequential correction, and the optimizers and training that make it fast."""

from scale_correction.automatic import make_plan
from scale_correction.correction import Memory, SequentialCorrection, corrected_term
from scale_correction.flat import Flat
from scale_correction.gauss_newton import GaussNewton, Term
from scale_correction.settings import CorrectionSettings, TrainingSettings
from scale_correction.soap import Soap
from scale_correction.trainer import Trainer

__version__ = "0.2.0"
__all__ = [
    "CorrectionSettings",
    "Flat",
    "GaussNewton",
    "Memory",
    "SequentialCorrection",
    "Soap",
    "Term",
    "Trainer",
    "TrainingSettings",
    "corrected_term",
    "make_plan",
]
