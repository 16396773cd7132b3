"""Problems and combinations of settings that have no rule, refused before training."""

from pde_core import Form, Problem, ProblemError, suggestion
from pde_core.runtime.settings import check_device
from pinn_solver.loss.materials import moving_jumps
from pinn_solver.planning.plan import Plan
from pinn_solver.settings import WEIGHT_KINDS


def check_problem(problem: Problem) -> None:
    """Refuse what no network could get right. A run that was stored with it still opens."""
    if Form.SIZES in problem.forms:
        raise ProblemError(f"`solve` does not take {Form.SIZES}. Give each a value with --set.")
    if jumps := moving_jumps(problem):
        raise ProblemError(f"equations: {jumps[0]}")


def check_plan(plan: Plan) -> None:
    problem, training, domain = plan.problem, plan.training, plan.problem.domain
    count = 1 if isinstance(training.optimizer, str) else len(training.optimizer or ())
    lists = [value for value in (training.shares, training.points) if isinstance(value, tuple)]
    descents = [phase for phase in plan.phases if phase.optimizer != "gauss-newton"]
    windowed = training.windows != 1
    refusals = {
        "optimizer: give one or more, and as many shares and points": not count
        or any(len(values) != count for values in lists),
        "points: Adam and SOAP need a number above 0": any(not phase.points for phase in descents),
        "steps: give a limit on steps or on effort": not (training.steps or training.effort),
        "windows: the problem has no time to march through": windowed
        and (not domain.timed or "t" in domain.periodic),
        "windows: measurements inform all times at once, so they need windows = 1": windowed
        and bool(problem.data),
        "windows: only Gauss-Newton can choose them; give their number": training.windows == 0
        and bool(descents),
        "windows: a built-in start holds in one window only, so it needs windows = 1": windowed
        and "initial" in (training.exact or ()),
        "follow: fixed points cannot follow the residual": bool(training.follow)
        and training.sampling == "fixed",
        "lattice: it needs a box, and no points_file": bool(training.lattice)
        and (not domain.is_box or problem.points is not None),
        "precision: telling the two sides of a jump apart needs float64": bool(descents)
        and training.precision == "float32"
        and bool(plan.materials.levels),
        "compile: only steps on the CPU are compiled": bool(training.compile)
        and training.device != "cpu",
    }
    for message, refused in refusals.items():
        if refused:
            raise ProblemError(f"training.{message}")
    known = [*WEIGHT_KINDS, *(condition.place.name for condition in problem.conditions)]
    for name in training.weights or ():
        if name not in known:
            raise ProblemError(
                f"training.weights: nothing is named '{name}'. {suggestion(name, known)}"
            )
    check_device(training.device, "training.device")
