from . import hybrid as hybrid
from .api import load as load
from .api import simulate as simulate
from .api import solve as solve
from .result import Result as Result

__version__: str
