from .errors import Diverged as Diverged
from .errors import ProblemError as ProblemError
from .formulas import evaluate as evaluate
from .problem import make_problem as make_problem
from .problem import read_problem as read_problem
from .running import Run as Run
from .running import Solution as Solution
from .statement import Problem as Problem
from .verdict.judgement import Verdict as Verdict
from .verdict.judgement import judge as judge

__version__: str
