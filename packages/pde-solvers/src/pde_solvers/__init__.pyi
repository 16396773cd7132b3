from .simulation.choice import choose_family as choose_family
from .simulation.run import Simulation as Simulation
from .simulation.run import simulate as simulate
from .simulation.settings import SimulateSettings as SimulateSettings
from .stepping import Family as Family
from .stepping import Options as Options
from .stepping import Stepper as Stepper
from .stepping import Unfit as Unfit
from .stepping import advance as advance
from .stepping import compiled as compiled

__version__: str
