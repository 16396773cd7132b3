from .derivatives import Partials as Partials
from .errors import Diverged as Diverged
from .errors import ProblemError as ProblemError
from .errors import located as located
from .formulas import Formulas as Formulas
from .formulas import evaluate as evaluate
from .formulas import located_values as located_values
from .geometry import Domain as Domain
from .geometry import Place as Place
from .geometry import Stream as Stream
from .problem import make_problem as make_problem
from .problem import read_problem as read_problem
from .running import Assessment as Assessment
from .running import Companion as Companion
from .running import Run as Run
from .running import Solution as Solution
from .statement import Condition as Condition
from .statement import Equation as Equation
from .statement import Problem as Problem
from .structure import Flow as Flow
from .symbols import Partial as Partial
from .symbols import coordinate as coordinate
from .symbols import partial as partial
from .symbols import partials as partials
from .verdict.judgement import Verdict as Verdict
from .verdict.judgement import judge as judge

__version__: str
