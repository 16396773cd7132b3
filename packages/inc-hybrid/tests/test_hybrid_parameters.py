"""One corrector for ranges of parameters, and what it sees of a problem."""

import math

import pytest
import torch
from hybrid_cases import FLOW, noise, problem, resumed_at_every_step
from hypothesis import given
from hypothesis import strategies as st

from inc_hybrid import Testbed, Training, compare
from inc_hybrid.hybrid import corrected_solver
from inc_hybrid.hybrid.cases import Cases
from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.noise import outcomes
from inc_hybrid.hybrid.payoff import Point, payoff
from inc_hybrid.hybrid.starts import fresh_starts
from inc_hybrid.hybrid.surroundings import given_terms
from inc_hybrid.hybrid.testbed import seeded
from inc_hybrid.networks.layers import folded, unfolded
from pde_core import ProblemError, compiling

RANGES = "[parameters] | nu = [0.05, 0.5] | L = [5, 8]"


def stated(equation="u_t + u*u_x = nu*u_xx", more=RANGES, end=0.5, **settings):
    given = {"cells": 16, "fine_cells": 32, "dt": 0.05, "order": 1, "trajectories": 8, "cases": 8}
    given |= {"steps": 120, "unroll": 2, "width": 6, "depth": 1, "rate": 0.02} | settings
    table = " | ".join(["[hybrid]", *(f"{key} = {value!r}" for key, value in given.items())])
    table = table.replace("True", "true").replace("False", "false")
    domain = f'x = [0, "L"] | periodic = ["x"] | t = [0, {end}]'
    start = 'initial = "u = sin(2*pi*x/L)"'
    return problem("u", equation, domain, start, more=f"{more} | {table}")


@pytest.fixture(scope="module")
def training():
    return Training(Testbed(stated(batch=4))).run()


def test_one_corrector_beats_the_plain_solver_at_values_that_it_never_saw(training):
    found = compare(training.testbed, training.trained, count=4, rivals=False)
    assert found.scores["indirect"].mse.mean() < found.scores["none"].mse.mean() / 2
    assert found.scores["indirect"].drift < 1e-14
    seen = training.testbed.cases.for_data(8, 10)
    every = [*seen, *found.values, training.values]
    assert len({round(values["nu"], 9) for values in every[4:]}) == len(every) - 4
    assert [case.values for case in training._splits[1].cases] == seen[8:]


def test_a_comparison_holds_the_values_that_it_is_given(training):
    found = compare(training.testbed, training.trained, 0, 2, False, held={"L": "2*pi"})
    assert [values["L"] for values in found.values] == [2 * math.pi] * 2
    for held, cause in (({"L": 8.01}, "outside the range"), ({"mu": 1}, "nu, L")):
        with pytest.raises(ProblemError, match=cause):
            compare(training.testbed, training.trained, held=held)


def test_a_training_over_parameters_resumes_bitwise():
    testbed = Testbed(stated(steps=3, end=0.15, trajectories=2, cases=2))
    whole, run = Training(testbed).run(), resumed_at_every_step(testbed)
    torch.testing.assert_close(run.trained.weights, whole.trained.weights, rtol=0, atol=0)


CASES = Cases(stated())


@given(st.integers(2, 40), st.integers(0, 99))
def test_values_lie_in_their_ranges_and_the_data_reach_both_ends(count, seed):
    data = CASES.for_data(count, count)
    for values in (*data, *CASES.for_tests(count, seeded(seed))):
        assert CASES.read(values) == values
        assert all(abs(position) <= 1 + 1e-12 for position in CASES.positions(values))
    assert {0.05, 0.5} <= {values["nu"] for values in data}
    assert CASES.positions(CASES.middle.values) == pytest.approx([0, 0], abs=1e-12)


def test_a_term_that_vanishes_in_the_middle_of_its_range_is_not_taken_for_a_flux():
    more = "[parameters] | r = [-1, 1] | [definitions] | L = 6"
    corrector = Testbed(stated("u_t = u_xx/9 + r*u", more)).corrector()
    assert corrector._conserved == [False]


def test_a_network_that_sees_the_forcing_learns_what_a_blind_one_cannot():
    """Euler's step holds the forcing of its start, and the state does not tell its phase."""
    more = "[definitions] | L = 6 | [random] | a = { uniform = [-3, 3] }"
    errors = []
    for informed in (True, False):
        equation, settings = "u_t = -u + a*exp(4*t)*cos(2*pi*x/L)", {"flux": False, "unroll": 1}
        run = Training(Testbed(stated(equation, more, informed=informed, **settings))).run()
        errors.append(compare(run.testbed, run.trained, rivals=False).scores["indirect"].mse.mean())
    assert errors[0] < errors[1] / 10


def flow(**settings):
    given = {"cells": [15, 9], "fine_cells": [30, 18], "dt": 0.02, "order": 1, "trajectories": 2}
    table = " | ".join(["[hybrid]", *(f"{k} = {v!r}" for k, v in (given | settings).items())])
    domain = 'x = [0, 3] | y = [0, 2] | t = [0, 0.1] | region = "box - block"'
    conditions = (
        'initial = ["u = U", "v = 0"] | x_min = ["u = U*(1 + sin(t))", "v = 0"]'
        ' | x_max = "u_t + u_x = 0" | boundary = ["u = 0", "v = 0"]'
    )
    more = "[parameters] | U = [0.5, 1] | h = [0.4, 0.8]"
    more += ' | [shapes] | block = { x = [1, 1.5], y = [0, "h"] }'
    return problem("u v p", FLOW, domain, conditions, more=f"{more} | {table}")


def test_a_network_sees_parameters_geometry_and_changing_walls():
    testbed = Testbed(flow())
    assert [str(term) for term in given_terms(testbed.stated)] == ["-U*(sin(t) + 1)"]
    seen = testbed.at({"U": 1.0, "h": 0.5}).surroundings({})(math.pi / 2)
    speed, height, fluid, _, stretching = seen.fixed
    assert (speed, height) == pytest.approx((1, -0.5))
    assert fluid.min() == 0 and stretching[0, 0] == pytest.approx(4 * math.log(0.5 / 0.6))
    assert seen.forcing.unique().tolist() == [-2]


def test_a_flow_trains_over_wall_values_and_sizes(device):
    testbed = Testbed(flow(steps=40, unroll=1, width=6, patch=2, device=str(device)))
    run = Training(testbed).run()
    scores = compare(testbed, run.trained, count=2, rivals=False).scores
    assert scores["indirect"].mse.mean() < scores["none"].mse.mean()


@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.integers(1, 3))
def test_patches_fold_and_unfold(cells, patch):
    values = noise(2, 3, *cells)
    assert torch.equal(unfolded(folded(values, patch).flatten(1, 2), patch, cells), values)


def steps_and_gradients(testbed, mode):
    corrector = testbed.corrector()
    for number, parameter in enumerate(corrector.parameters()):
        parameter.data = noise(*parameter.shape, seed=number).float() / 20
    state = noise(2, len(testbed.family.channels), *testbed.cells).requires_grad_()
    end = CorrectedSolver(testbed, corrector, mode, {}).leap(state / 9, 0.1, 2)
    return [end, *torch.autograd.grad(end.square().sum(), [state, *corrector.parameters()])]


@pytest.mark.parametrize("mode", ["indirect", "direct"])
@pytest.mark.parametrize("stages", [0, 16])
@pytest.mark.parametrize("stating", [flow, stated])
def test_what_is_compiled_takes_the_same_steps_and_gradients(monkeypatch, stating, stages, mode):
    testbed = Testbed(stating(substeps=2, patch=2, width=3, network="unet", depth=2))
    expected = steps_and_gradients(testbed.changed(compile=False), mode)
    # Without the compiler, which is slow; the next test has it.
    monkeypatch.setattr(compiling, "compiled", lambda function, *_, **__: function)
    monkeypatch.setattr(compiling, "available", lambda: True)
    monkeypatch.setattr(corrected_solver, "MOST_STAGES", stages)
    found = steps_and_gradients(testbed.changed(compile=True), mode)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(not compiling.available(), reason="there is no C++ compiler")
@pytest.mark.filterwarnings("error::pde_core.compiling.NotCompiled")
def test_two_libraries_hold_a_whole_step_and_its_gradient_for_every_case(monkeypatch, tmp_path):
    monkeypatch.setenv("CORRIX_CACHE", str(tmp_path))
    for case in map(Testbed(stated(width=2)).at, ({"nu": 0.1, "L": 5.5}, {"nu": 0.4, "L": 7.0})):
        found = [steps_and_gradients(case.changed(compile=c), "indirect") for c in (True, False)]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
    assert len([*tmp_path.iterdir()]) == 2


def test_staggered_starts_lie_on_one_run():
    testbed = Testbed(stated(stagger=0.3))
    states = fresh_starts(testbed, 4, 0)[0]
    torch.testing.assert_close(next(testbed.fine(states[:3], {}, [2])), states[1:])


def test_only_scored_cells_count(training):
    def error(**scored):
        found = compare(Testbed(stated(**scored)), training.trained, 0, 1, False)
        return found.scores["none"].mse.mean()

    left, right = error(scored="x < L/2"), error(scored="x > L/2")
    assert left != pytest.approx(right) and (left + right) / 2 == pytest.approx(error())


@given(st.floats(1.1, 7.9), st.floats(0.01, 100))
def test_the_cost_at_equal_error_is_read_off_the_curve(refinement, seconds):
    """A second-order solver in 2D: the cost goes as the cube, and the squared error as 1/n⁴."""
    plain = {f"{n}": Point(n**3, n**-4.0) for n in (1, 2, 4, 8)}
    plain |= {"wasteful": Point(50, 0.5), "unstable": Point(0.1, math.inf)}
    found = payoff(Point(seconds, refinement**-4), plain)
    assert found.speed_up == pytest.approx(refinement**3 / seconds)
    assert found.rival == str(min(n for n in (2, 4, 8) if n >= refinement))
    assert found.plain_wins == (found.speed_up <= 1)
    if runs := found.break_even(1000, 16):
        assert (runs - 1) * (found.plain_seconds - seconds) / 16 < 1000
        assert runs * (found.plain_seconds - seconds) / 16 >= 1000
    assert (runs is None) == found.plain_wins


def test_beyond_the_curve_the_cost_is_only_bounded():
    plain = {"none": Point(1, 1), "finer": Point(8, 0.1), "fine": Point(64, 0)}
    found = payoff(Point(2, 0.01), plain)
    assert (found.speed_up, found.at_least, found.rival) == (4, True, "fine")
    assert payoff(Point(70, 0.01), plain).plain_wins
    assert payoff(Point(0.5, math.inf), plain).plain_wins


def test_finite_noise_does_one_over_the_step_more_harm_when_it_is_direct():
    testbed = Testbed(stated())
    (direct, indirect), (burst, quiet) = outcomes(testbed, [1e-3, 5]).values()
    assert direct.error / indirect.error == pytest.approx(1 / testbed.dt, rel=0.2)
    assert burst.blow_up < testbed.end and quiet.blow_up is None
