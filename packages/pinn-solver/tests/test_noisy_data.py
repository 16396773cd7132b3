"""Unknown fields and numbers from noisy data: the answers, and whether their errors are true."""

import copy

import numpy as np
import pytest
import torch

from pde_core import make_problem
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge
from pinn_solver import PatchworkRun, make_task, train

LINE, HELD = {"x": [0, 1]}, {"boundary": "u = 0"}
FIELD = {"guess": 1, "varies": ["x"]}


def rod(equation, truth, noise, count=200, seed=0, **keys):
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=count)
    data = {"x": x, "u": truth(x) + generator.normal(0, noise, count)}
    stated = {"fields": "u", "equations": equation, "domain": LINE, "conditions": HELD}
    return make_problem(stated | keys, data=data, tolerance=0.3)


def source(noise, seed=0, count=200):
    keys = {"unknowns": {"q": FIELD}, "exact": {"q": "4*pi^2*sin(2*pi*x)"}}
    return rod("-u_xx = q", lambda x: np.sin(2 * np.pi * x), noise, count, seed, **keys)


def test_the_estimated_error_of_a_source_is_about_its_true_error():
    ratios = []
    for seed in range(4):
        run = train(posed := source(3e-2, seed))
        error = error_against_exact(posed, run.solution())["q"]
        ratios.append(run.assess().estimated_error / error)
    assert 0.7 < min(ratios) <= np.median(ratios) < 3


def test_data_that_say_little_about_a_field_leave_it_doubtful():
    run = train(posed := source(1.0, count=12))
    verdict = judge(posed, run.solution(), run.assess())
    assert not verdict.trusted
    assert any("more or cleaner data" in reason for reason in verdict.reasons)


def test_a_conductivity_that_is_given_on_a_wall_is_found_beside_a_number():
    posed = rod(
        "-diff(a*u_x, x) = 0",
        lambda x: 3 * np.log1p(x),
        1e-4,
        conditions={"x_min": ["u = 0", "a = 1", "a*u_x = flux"]},
        unknowns={"a": {"guess": 5, "varies": ["x"]}, "flux": 1},
        exact={"a": "1 + x"},
    )
    run = train(posed)
    facts = run.assess().facts
    assert error_against_exact(posed, run.solution())["a"] < 0.03
    assert abs(facts["unknowns"]["flux"] - 3) < 3 * facts["standard_errors"]["flux"] < 0.1


def test_a_quantity_has_the_noise_of_the_unknown_that_it_hangs_on():
    keys = {"unknowns": {"q": 1}, "quantities": {"peak": {"value": "u", "at": [0.5]}}}
    run = train(posed := rod("-u_xx = q", lambda x: 4 * x * (1 - x), 1e-2, **keys))
    assessment = run.assess()
    bar = judge(posed, run.solution(), assessment).quantity_errors["peak"]
    assert bar == pytest.approx(assessment.facts["standard_errors"]["q"] / 8, rel=0.01)


def test_each_measured_field_counts_by_its_own_noise():
    generator, x = np.random.default_rng(0), np.linspace(0, 1, 400)
    shape = x * (1 - x) / 2
    noisy = {f: 3 * shape + generator.normal(0, s, len(x)) for f, s in (("u", 1e-2), ("v", 2e-3))}
    posed = make_problem(
        fields=["u", "v"],
        equations=["-u_xx = q", "-v_xx = q"],
        domain=LINE,
        conditions={"boundary": ["u = 0", "v = 0"]},
        unknowns={"q": 1},
        data={"x": x, **noisy},
    )
    best = (shape @ shape * (1e-2**-2 + 2e-3**-2)) ** -0.5
    assert train(posed).assess().facts["standard_errors"]["q"] == pytest.approx(best, rel=0.2)


def test_an_answer_with_an_unknown_field_is_restored_with_its_errors():
    run = train(source(1e-2))
    again = PatchworkRun(make_task(run.task.problem))
    again.load_state_dict(copy.deepcopy(run.state_dict()))
    points = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]
    for one, other in zip(run.assess().companions, again.assess().companions, strict=True):
        assert torch.equal(one.solution(points), other.solution(points))
