"""A problem in, a trained network out."""

from pinn_solver.deep.trainer import Trainer
from pinn_solver.planning.automatic import make_plan
from pinn_solver.settings import CorrectionSettings, TrainingSettings

__version__ = "0.1.0"
__all__ = ["CorrectionSettings", "Trainer", "TrainingSettings", "make_plan"]
