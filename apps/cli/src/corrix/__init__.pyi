from . import hybrid as hybrid
from .api import load as load
from .api import simulate as simulate
from .api import solve as solve
from .result import Result as Result
from .sweeping import Sweep as Sweep
from .sweeping import sweep as sweep

__version__: str
