"""Tell the user what a plan chose."""

from pde_core import compiling
from pde_core.problem import Problem
from pinn_solver.deep.solution import gauge_point
from pinn_solver.planning.plan import Plan

_NAMES = {"adam": "Adam", "soap": "SOAP", "gauss-newton": "Gauss-Newton"}


def describe(plan: Plan, weights: int) -> list[str]:
    problem, training, correction = plan.problem, plan.training, plan.correction
    optimizers = ", then ".join(_NAMES[phase.optimizer] for phase in plan.phases)
    windows = {0: ", in time windows that adapt", 1: ""}.get(
        training.windows or 0, f", in {training.windows} time windows"
    )
    lines = [f"{optimizers} on a deep network of {weights:,} weights{windows}."]
    if correction.strength and isinstance(correction.gamma, dict):
        gammas = "; ".join(
            f"{field}: γ = {gamma:.4g}, diffusivity {plan.diffusivities[field]:.4g}"
            for field, gamma in correction.gamma.items()
        )
        lines.append(
            f"Correction: τ = {correction.tau:.4g}, τ_α = {correction.tau_alpha:.4g}; {gammas}."
        )
    elif any(plan.pairs):
        lines.append("Training without the correction, since its strength is 0.")
    else:
        lines.append(
            "No rule pairs these equations with their fields: training without the correction."
        )
    lines += gauge_choice(problem)
    if any(phase.optimizer != "gauss-newton" for phase in plan.phases) and training.device == "cpu":
        if obstacle := compiling.obstacle():
            lines.append(f"{obstacle}, so steps run uncompiled and slower.")
        elif training.compile:
            lines.append(
                "The step is to be compiled. That takes about 30 s the first time, and is kept."
            )
    return lines


def gauge_choice(problem: Problem) -> list[str]:
    if not (floating := problem.floating_fields):
        return []
    where = problem.domain.point_text(gauge_point(problem).tolist())
    return [f"Nothing sets the level of {', '.join(floating)}, so it is 0 at {where}."]
