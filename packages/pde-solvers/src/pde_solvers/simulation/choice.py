"""Choose the family of solvers from the structure of a problem."""

from collections.abc import Callable

from pde_core.errors import ProblemError
from pde_core.problem import Problem
from pde_core.structure import find_flow
from pde_solvers.fourier.family import FourierFamily
from pde_solvers.simulation.settings import Solver
from pde_solvers.stepping import Family, Unfit
from pde_solvers.volumes.family import VolumeFamily
from pde_solvers.volumes.shocks import ShockFamily, expects_shocks


def choose_family(
    problem: Problem, solver: Solver = "auto", stretch: float | None = None
) -> Family:
    """The first family that fits. If none does, the error gives the most general one's reason."""

    def flow(problem: Problem) -> Family:
        from pde_solvers.flow.family import FlowFamily

        return FlowFamily(problem, stretch=stretch)

    families: dict[str, Callable[[Problem], Family]] = {
        "fourier": FourierFamily,
        "weno": ShockFamily,
        "volumes": VolumeFamily,
        "flow": flow,
    }
    try:
        _refuse_what_none_does(problem)
        names = _candidates(problem) if solver == "auto" else [solver]
        reasons = []
        for name in names:
            try:
                family = families[name](problem)
            except Unfit as reason:
                reasons.append(str(reason))
                continue
            if stretch is not None and name != "flow":
                raise ProblemError("simulate.stretch: only flows between walls use it; remove it")
            return family
        raise Unfit("; ".join(dict.fromkeys(reasons)))
    except Unfit as reason:
        subject = "no classical solver fits" if solver == "auto" else f"'{solver}' does not fit"
        raise Unfit(f"{subject} this problem: {reason}. Use `corrix solve` for it.") from None


def _refuse_what_none_does(problem: Problem) -> None:
    if problem.unknowns or problem.data:
        raise Unfit("it is an inverse problem, with [unknowns] or [data]")
    if names := problem.domain.parameters:
        raise Unfit(f"it has [parameters], and needs one value of each, as in --set {names[0]}=...")
    if "t" in problem.domain.periodic:
        raise Unfit("it is periodic in time")
    if len(problem.equations) != len(problem.fields):
        raise Unfit("it has more equations than fields")


def _candidates(problem: Problem) -> list[str]:
    domain = problem.domain
    periodic = domain.timed and domain.is_box and set(domain.space) == domain.periodic != set()
    fourier = ["fourier"] if periodic else []
    if find_flow(problem):
        return [*fourier, "flow"]
    return [*(["weno"] if expects_shocks(problem) else []), *fourier, "volumes"]
