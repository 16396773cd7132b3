"""Choose the family of solvers from the structure of a problem."""

import contextlib
import functools
from collections.abc import Callable

from pde_core import Features, Form, Problem, ProblemError
from pde_core.analysis.fronts import diffuses_to_a_front
from pde_core.analysis.travelling import has_narrow_waves
from pde_core.language.operators import interfaces
from pde_solvers.characteristics.family import CharacteristicFamily
from pde_solvers.fourier.family import FourierFamily
from pde_solvers.simulation.settings import Solver
from pde_solvers.stepping import Family, Following, Unfit
from pde_solvers.volumes.conservation import expects_shocks
from pde_solvers.volumes.discretisation import LEAST_CELLS
from pde_solvers.volumes.family import VolumeFamily
from pde_solvers.volumes.fronts import FrontFamily
from pde_solvers.volumes.graded import GradedFamily, Travelling
from pde_solvers.volumes.riemann import RiemannFamily
from pde_solvers.volumes.shocks import ShockFamily

_SMOOTH_IN_TIME = 50
_SHARP = 1 / 200
"""A feature that needs cells under this share of a period."""


def choose_family(
    problem: Problem,
    solver: Solver = "auto",
    stretch: float | None = None,
    features: Features | None = None,
    explicit: bool = False,
    gridless: bool = False,
) -> Family:
    """The first family that fits. If none does, the error gives the most general one's reason.

    Given `features`, its cells follow them, unless the steps must be `explicit`. If it may be
    `gridless`, narrow waves are traced.
    """

    def flow(problem: Problem) -> Family:
        from pde_solvers.flow.family import FlowFamily

        return FlowFamily(problem, stretch=stretch, graded=features is not None)

    def volumes(problem: Problem) -> Family:
        if features is not None and not explicit:
            with contextlib.suppress(Travelling):
                if diffuses_to_a_front(problem):
                    return FrontFamily(problem, features)
                if _gains_by_grading(problem, features):
                    return GradedFamily(problem, features)
        family = VolumeFamily(problem)
        if features is not None and not explicit and family.dispersive:
            return GradedFamily(problem, features)
        return family

    families: dict[str, Callable[[Problem], Family]] = {
        "fourier": functools.partial(FourierFamily, conserving=features is not None),
        "weno": ShockFamily if features is None else RiemannFamily,
        "volumes": volumes,
        "flow": flow,
        "characteristics": CharacteristicFamily,
    }
    try:
        _refuse_what_none_does(problem)
        names: list[str] = (
            _candidates(problem, features, explicit) if solver == "auto" else [solver]
        )
        if gridless and features and _is_traceable(problem, features, names[0]):
            names.insert(0, "characteristics")
        reasons = []
        for name in names:
            try:
                family = families[name](problem)
            except Unfit as reason:
                reasons += [] if name == "characteristics" else [str(reason)]
                continue
            if stretch is not None and name != "flow":
                raise ProblemError("simulate.stretch: only flows between walls use it; remove it")
            return family
        raise Unfit("; ".join(dict.fromkeys(reasons)))
    except Unfit as reason:
        subject = "no classical solver fits" if solver == "auto" else f"'{solver}' does not fit"
        raise Unfit(f"{subject} this problem: {reason}.") from None


def family_like(other: Family, problem: Problem) -> Family:
    """The method of `other`, for its problem with other numbers."""
    kind: Callable[[Problem], Family] = type(other)
    family = kind(problem)
    if isinstance(family, Following):
        family.follow(other)
    return family


def _refuse_what_none_does(problem: Problem) -> None:
    if forms := problem.forms_beyond({Form.SIZES}):  # its parameters are refused below
        raise Unfit(f"it has {forms[0]}")
    if problem.unknowns or problem.data:
        raise Unfit("it is an inverse problem, with [unknowns] or [data]")
    if names := problem.domain.parameters:
        sets = " ".join(f"--set {name}=..." for name in names)
        raise Unfit(f"it has [parameters], and needs one value of each, as in {sets}")
    if "t" in problem.domain.periodic:
        raise Unfit("it is periodic in time")
    if len(problem.equations) != len(problem.fields):
        raise Unfit("it has more equations than fields")


def _gains_by_grading(problem: Problem, features: Features) -> bool:
    """A smooth plane or solid in time is as quick with explicit steps, and needs less memory."""
    domain = problem.domain
    if not domain.timed or len(domain.space) < 2:
        return True
    least = dict.fromkeys(domain.space, LEAST_CELLS[len(domain.space)]) | {"t": _SMOOTH_IN_TIME}
    return any(own.edges or own.finest < own.length / least[a] for a, own in features.items())


def _is_traceable(problem: Problem, features: Features, otherwise: str) -> bool:
    modes_do = otherwise == "fourier" and not _is_sharp(problem, features)
    return not modes_do and has_narrow_waves(problem, features)


def _is_sharp(problem: Problem, features: Features) -> bool:
    """Whether Fourier modes would ring at a jump in the equations, or be too many."""
    jumps = any(interfaces(equation.written) for equation in problem.equations)
    along = [features[axis] for axis in problem.domain.space]
    narrow = any(span.size < _SHARP * own.length for own in along for span in own.spans)
    return narrow or (jumps and any(own.edges for own in along))


def _candidates(problem: Problem, features: Features | None, explicit: bool) -> list[str]:
    domain = problem.domain
    periodic = domain.timed and domain.is_box and set(domain.space) == domain.periodic != set()
    fourier = ["fourier"] if periodic else []
    if problem.flow:
        return [*fourier, "flow"]
    smooth = [*fourier, "volumes"]
    if (
        fourier
        and features
        and not explicit
        and (_is_sharp(problem, features) or diffuses_to_a_front(problem))
        and _diffuses(problem)
    ):
        smooth.reverse()
    return ["weno", *smooth] if expects_shocks(problem, features is not None) else smooth


def _diffuses(problem: Problem) -> bool:
    try:
        return VolumeFamily(problem).diffusive
    except Unfit:
        return False
