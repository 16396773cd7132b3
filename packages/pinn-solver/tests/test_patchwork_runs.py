"""The patchwork on problems whose answers mathematics gives."""

import copy
import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from affine_fourier import BoxTree
from pde_core.errors import ProblemError
from pde_core.problem import read_problem
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge
from pinn_solver import PatchworkRun, is_patchwork, make_task, train
from pinn_solver.patchwork.rows.sites import Sites


def problem(equations, domain, conditions, more="", fields='"u"'):
    return read_problem(
        f"fields = [{fields}]\nequations = [{equations}]\n{more}\n"
        f"[domain]\n{domain}\n[conditions]\n{conditions}"
    )


def solved(posed):
    run = train(posed)
    assert isinstance(run, PatchworkRun)
    return run, judge(posed, run.solution(), run.assess())


LINE, SQUARE = "x = [0, 1]", "x = [0, 1]\ny = [0, 1]"
HOLED = SQUARE + '\nregion = "box - hole"\n[shapes]\nhole = {{ center = {}, radius = {} }}'
BURGERS = (
    '"u_t + u*u_x = 0.1*u_xx"',
    "x = [-1, 1]\nt = [0, 1]",
    'initial = "u = U"\nboundary = "u = U"',
    'definitions.U = "0.5 - 0.5*tanh((x - t/2)/0.4)"\nexact.u = "U"',
)
WAVE = (
    '"u_tt = u_xx"',
    'x = [0, 1]\nt = [0, 12]\nperiodic = ["x"]',
    'initial = ["u = sin(2*pi*x)", "u_t = 0"]',
    'exact.u = "sin(2*pi*x)*cos(2*pi*t)"',
)
LAPLACE = (
    '"lap(u) = 0"',
    HOLED.format([0.4, 0.5], 0.2),
    'hole = "u_n = -10"\nboundary = "u = U"',
    'definitions.U = "log((x - 0.4)^2 + (y - 0.5)^2)"\nexact.u = "U"\ntraining.target = 1e-5',
)
EXACT = {
    "nonlinear in time": BURGERS,
    "second order in time, over many periods": WAVE,
    "a curved wall": LAPLACE,
    "fourth order": (
        '"u_xxxx = 24"',
        LINE,
        'boundary = ["u = 0", "u_x = 0"]',
        'exact.u = "x^2*(1 - x)^2"',
    ),
    "a material that jumps": (
        '"div(where(x < 0.3, 1e-4, 1)*grad(u)) = 0"',
        LINE,
        'x_min = "u = 0"\nx_max = "u = 3000.7"',
        'exact.u = "where(x < 0.3, 1e4*x, 2999.7 + x)"',
    ),
    "a stiff equation": (
        '"u_t = -1e6*(u - cos(t)) - sin(t)"',
        "t = [0, 10]",
        'initial = "u = 1"',
        'exact.u = "cos(t)"',
    ),
    "a faint seed that grows on a large background": (
        '"u_t = 200*(u - x)*(1 - (u - x))"',
        LINE + "\nt = [0, 1]",
        'initial = "u = x + 1e-6"',
        'exact.u = "x + 1/(1 + (1e6 - 1)*exp(-200*t))"',
    ),
    "a short pulse": (
        '"u_t = where(abs(t - 700) < 1e-3, 500, 0)"',
        "t = [0, 1000]",
        'initial = "u = 0"',
        'exact.u = "min(max(500*(t - 699.999), 0), 1)"',
    ),
    "an axis": (
        '"-lap(u) = 6"',
        SQUARE + "\naxisymmetric = true",
        'boundary = "u = 1 - x^2 - y^2"',
        'exact.u = "1 - x^2 - y^2"',
    ),
    "a flow with no level of pressure": (
        '"u*u_x + v*u_y + p_x = lap(u)", "u*v_x + v*v_y + p_y = lap(v)", "u_x + v_y = 0"',
        SQUARE,
        'boundary = ["u = x", "v = -y"]',
        'exact = { u = "x", v = "-y", p = "-(x^2 + y^2)/2" }',
        '"u", "v", "p"',
    ),
}


@pytest.mark.parametrize("kind", EXACT)
def test_it_finds_the_exact_solution_and_does_not_understate_its_error(kind):
    posed = problem(*EXACT[kind])
    run, verdict = solved(posed)
    error = max(error_against_exact(posed, run.solution()).values())
    assert verdict.trusted
    assert error < min(1e-5, 3 * verdict.estimated_error + 1e-9)


def test_the_flux_is_joined_when_sympy_has_forgotten_its_symbols():
    posed = problem(*EXACT["a material that jumps"])
    sympy.core.cache.clear_cache()
    assert error_against_exact(posed, train(posed).solution())["u"] < 1e-5


@given(st.floats(0.3, 0.7), st.floats(0.05, 0.28), st.integers(0, 9))
@settings(deadline=None, max_examples=8)
def test_the_rules_of_cut_boxes_give_the_area_and_length_of_a_hole(centre, radius, seed):
    posed = problem('"lap(u) = 0"', HOLED.format([centre, 0.5], radius), 'boundary = "u = 0"')
    tree, place = BoxTree.over([0, 0], [1, 1]), posed.conditions[0].place
    for _ in range(4):
        tree = tree.halved(np.ones(tree.low.shape, bool), 0.5 + seed / 100)
    sites = Sites(posed.domain, tree, [place], 8)
    area, length = (
        sum(s.weights.sum() for s in each) for each in (sites.inside, sites.walls[place])
    )
    assert area == pytest.approx(1 - math.pi * radius**2, rel=1e-4)
    assert length == pytest.approx(4 + 2 * math.pi * radius, rel=5e-3)


def test_a_slender_beam_bends_as_statics_says():
    """With ν = 0 the tip of a cantilever sinks by 4 P L³/(E H³) + 12 P L/(5 E H)."""
    posed = problem(
        '"diff(u_x, x) + diff(s, y) = 0", "diff(s, x) + diff(v_y, y) = 0"',
        "x = [0, 20]\ny = [-0.5, 0.5]",
        'x_min = ["u = 0", "v = 0"]\nx_max = ["u_x = 0", "s = -1.5*(1 - 4*y^2)"]\n'
        'boundary = ["v_y = 0", "s = 0"]',
        'definitions.s = "(u_y + v_x)/2"\nquantities.tip = { value = "v", at = [20, 0] }\n'
        "training.target = 1e-4",
        '"u", "v"',
    )
    verdict = solved(posed)[1]
    assert verdict.trusted
    assert verdict.quantities["tip"] == pytest.approx(-32048, rel=5e-4)


def test_a_steady_problem_leaves_a_root_that_time_would_leave():
    """The top m of the logistic hump solves 1/2 = ∫₀ᵐ du / √(200 (F(m) − F(u))), F' = u − u²."""
    top = 'quantities.top = { max = "u" }'
    verdict = solved(problem('"0.01*u_xx + u*(1 - u) = 0"', LINE, 'boundary = "u = 0"', top))[1]
    assert verdict.trusted
    assert verdict.quantities["top"] == pytest.approx(0.97816, rel=1e-4)


@pytest.mark.parametrize(
    ("equation", "said"),
    [('"u_xx + pi^2*u = 0"', "whole family"), ('"u_xx + 3.6*exp(u) = 0"', "found no solution")],
)
def test_a_problem_with_many_answers_or_none_is_doubted(equation, said):
    verdict = solved(problem(equation, LINE, 'boundary = "u = 0"'))[1]
    assert not verdict.trusted
    assert any(said in reason for reason in verdict.reasons)


class Probes:
    def __init__(self, x, values):
        self.columns = {"x": x, "u": values}

    def table(self, name):
        return self.columns


def test_an_unknown_source_is_smoothed_less_the_cleaner_its_data_are():
    text = 'fields = ["u"]\nequations = ["-u_xx = q"]\ndata.files = ["probes"]\ntolerance = 0.3\n'
    text += 'unknowns.q = { guess = 1, varies = ["x"] }\nnetwork.kind = "patchwork"\n'
    text += 'domain.x = [0, 1]\nconditions.boundary = "u = 0"\nexact.q = "4*pi^2*sin(2*pi*x)"'
    x, errors = np.linspace(0, 1, 200), []
    for noise in (3e-2, 1e-5):
        values = np.sin(2 * np.pi * x) + np.random.default_rng(0).normal(0, noise, len(x))
        posed = read_problem(text, loader=Probes(x, values))
        errors.append(error_against_exact(posed, train(posed).solution())["q"])
    assert errors[1] < errors[0] / 2 < 0.05


def test_an_unknown_and_its_standard_error_are_those_of_linear_regression():
    x = np.linspace(0.05, 0.95, 40)
    shape = x * (1 - x) / 2
    values = 3 * shape + np.random.default_rng(0).normal(0, 1e-3, len(x))

    text = 'fields = ["u"]\nequations = ["-u_xx = q"]\nunknowns.q = -1\ndata.files = ["probes"]\n'
    text += 'domain.x = [0, 1]\nconditions.boundary = "u = 0"'
    facts = train(read_problem(text, loader=Probes(x, values))).assess().facts
    best = shape @ values / (shape @ shape)
    error = np.linalg.norm(values - best * shape) / np.sqrt((len(x) - 1) * (shape @ shape))
    assert facts["unknowns"]["q"] == pytest.approx(best, rel=1e-6)
    assert facts["standard_errors"]["q"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(("case", "every"), [(BURGERS, 3), (WAVE, 5), (LAPLACE, 1)])
def test_a_run_that_is_resumed_again_and_again_ends_on_the_same_bits(case, every):
    posed = problem(*case)
    whole, run = train(posed), PatchworkRun(make_task(posed))
    while not run.done:
        run.step()
        if run.steps % every == 0:
            state, run = copy.deepcopy(run.state_dict()), PatchworkRun(run.task)
            run.load_state_dict(state)
    assert (run.steps, run.budget.effort) == (whole.steps, whole.budget.effort)
    assert torch.equal(run.solution().network.weight, whole.solution().network.weight)


@pytest.mark.parametrize("case", [WAVE, LAPLACE])
def test_a_run_that_is_out_of_steps_or_time_ends_with_an_answer_for_the_whole_domain(case):
    by_steps = train(problem(*case[:3], case[3] + "\ntraining.steps = 2"))
    by_clock = PatchworkRun(make_task(problem(*case)))
    by_clock.step(1.0)
    assert (by_steps.steps, by_clock.done) == (2, True)
    assert by_clock.solution().boxes[1].amax(0).tolist() == [1, 12 if case is WAVE else 1]


def test_a_wave_that_had_too_few_steps_is_doubted():
    assert not solved(problem(*WAVE[:3], "training.steps = 3"))[1].trusted


@pytest.mark.parametrize(
    ("equation", "more", "named"),
    [
        ('"lap(u) = 1"', "network.hidden = [8]", "network.hidden"),
        ('"lap(u) = 1"', 'training.optimizer = "adam"', "training.optimizer"),
        ('"lap(u) = a"', "parameters.a = [1, 2]", "parameters"),
        ('"div(where(u < 1, 1, 2)*grad(u)) = 1"', "", "flux"),
    ],
)
def test_what_only_the_deep_network_takes_chooses_it_or_is_refused_by_name(equation, more, named):
    parts = equation, SQUARE, 'boundary = "u = 0"'
    assert not is_patchwork(problem(*parts, more))
    with pytest.raises(ProblemError, match=named):
        train(problem(*parts, more + '\nnetwork.kind = "patchwork"'))
