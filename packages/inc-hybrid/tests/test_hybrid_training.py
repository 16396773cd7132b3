import copy

import pytest
import torch
from hybrid_cases import FLOW, RING, problem, resumed_at_every_step

from inc_hybrid.hybrid import rollout
from inc_hybrid.hybrid.comparison import compare
from inc_hybrid.hybrid.noise import study
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.training import Training
from pde_core.errors import ProblemError
from pde_solvers.stepping import advance


def bed(equation="u_t + u*u_x = u_xx/5", end=1, **settings):
    given = {"cells": 16, "fine_cells": 32, "dt": 0.05, "order": 1, "trajectories": 8}
    given |= {"steps": 80, "unroll": 2, "width": 4, "depth": 1, "rate": 0.02} | settings
    table = " | ".join(["[hybrid]", *(f"{key} = {value!r}" for key, value in given.items())])
    domain = f"{RING} | t = [0, {end}]"
    return Testbed(problem("u", equation, domain, 'initial = "u = sin(x)"', more=table))


@pytest.fixture(scope="module")
def trained():
    return Training(bed()).run().trained


def rolled(testbed, trained, start=None):
    run = Rollout(testbed, lambda: (trained, start), {})
    while not run.done:
        run.step()
    return run.assess()


def test_the_corrector_beats_the_plain_solver_on_fresh_starts_and_conserves(trained):
    scores = compare(bed(), trained, rivals=False).scores
    assert scores["indirect"].mse.mean() < scores["none"].mse.mean() / 4
    assert scores["indirect"].drift < 1e-14


def test_training_on_either_device_beats_the_plain_solver_and_is_judged(device):
    testbed = bed(device=str(device))
    run = Training(testbed).run()
    assert all(
        tensor.device.type == device.type for tensor in run.trained.weights["indirect"].values()
    )
    scores = compare(testbed, run.trained, count=4, rivals=False).scores
    assert scores["indirect"].mse.mean() < scores["none"].mse.mean() / 4
    assert 0 < run.assess().estimated_error < 0.05


def test_training_resumed_at_every_step_ends_bitwise_equal():
    settings = {"steps": 3, "end": 0.2, "modes": ["scaled", "indirect"]}
    whole, run = Training(bed(**settings)).run(), resumed_at_every_step(bed(**settings))
    torch.testing.assert_close(run.trained.weights, whole.trained.weights, rtol=0, atol=0)
    assert run.assess().estimated_error == whole.assess().estimated_error


def test_training_validation_and_test_starts_all_differ():
    testbed, store = bed(end=0.1, steps=1, fine_cells=16), {}
    Training(testbed, store).run()
    every = torch.cat([store["data"][:, 0], starts(testbed, 10, "test", 0)[0]])
    assert len(every) == 20 and torch.pdist(every.flatten(1)).min() > 0.01


def test_data_that_were_made_before_a_stop_are_not_made_again():
    settings = {"end": 0.1, "steps": 1, "fine_cells": 40000, "trajectories": 2}
    whole, store = {}, {}
    Training(bed(**settings), whole).run()
    run = Training(bed(**settings), store)
    while not store:
        run.step()
    (first,) = store.values()
    first += 1
    Training(bed(**settings), store).run()
    assert torch.equal(store["data"], torch.cat([first, whole["data"][1:]]))


def test_substeps_hold_one_source_over_shorter_steps():
    held, short = bed(substeps=3).coarse({}), bed(dt=0.05 / 3).coarse({})
    state = starts(bed(), 2, "test", cells=(16,))[0]
    expected = advance(short, state, 0.0, 3, state / 2)
    torch.testing.assert_close(held(state, 0.0, state / 2), expected)


def test_the_data_fit_a_time_budget():
    flow = (
        'initial = ["u = 0", "v = 0"] | y_max = ["u = 1", "v = 0"] | boundary = ["u = 0", "v = 0"]'
    )
    stated = problem("u v p", FLOW, "x = [0, 1] | y = [0, 1] | t = [0, 20]", flow)
    brief, long = (Testbed(stated, seconds).settings for seconds in (10, 10_000))
    assert brief.trajectories == 2 and long.trajectories > 16
    assert brief.horizon < 20 and long.horizon is None
    assert starts(Testbed(stated), 2, "test", cells=(8, 8))[0].diff(dim=0).abs().max() > 0.01


SHEET = 'x = [0, "2*pi"] | y = [0, 1] | periodic = ["x"] | t = [0, 3]'


def stirred(statistics, **settings):
    """A wave that a force keeps up, between walls."""
    given = {
        "cells": 8,
        "fine_cells": 8,
        "dt": 0.1,
        "trajectories": 2,
        "horizon": 0.2,
        "steps": 150,
    }
    given |= {"unroll": 3, "lead": 2, "batch": 1, "width": 4, "depth": 1, "rate": 0.03} | settings
    table = " | ".join(["[hybrid]", *(f"{key} = {value!r}" for key, value in given.items())])
    equation = "u_t = lap(u)/50 - u + 1 + sin(x)"
    conditions = 'initial = "u = 1 + sin(x)" | boundary = "u_n = 0"'
    more = f"{table} | [hybrid.statistics] | {statistics}"
    return Testbed(problem("u", equation, SHEET, conditions, more=more))


def test_a_corrector_learns_given_statistics():
    testbed = stirred('y = [0, 1] | u = [1.1, 1.3] | u_rms = "0.5 + 0.1*y"')
    run = Training(testbed).run()
    scores = compare(testbed, run.trained, rivals=False).scores
    assert scores["indirect"].mean_error < scores["none"].mean_error / 2
    assert scores["indirect"].rms_error < scores["none"].rms_error / 2
    assert run.assess().estimated_error is None


def test_learning_statistics_resumes_bitwise():
    testbed, store = stirred("u = 1.2", steps=4), {}
    whole, run = Training(testbed).run(), Training(testbed, store)
    while run.steps < 4:
        while not (run.step() or run.done):  # data are saved only in whole groups
            pass
        saved, run = copy.deepcopy(run.state_dict()), Training(testbed, store)
        run.load_state_dict(saved)
    torch.testing.assert_close(run.trained.weights, whole.trained.weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("statistics", "cause"),
    [("u_rsm = 1", "u_rms"), ('u = "x"', "not periodic"), ("u = [1, 2]", "says where")],
)
def test_faulty_statistics_are_refused_before_training(statistics, cause):
    with pytest.raises(ProblemError, match=cause):
        Training(stirred(statistics))


@pytest.mark.parametrize(
    ("part", "change"),
    [("grid", {"cells": 20}), ("step", {"dt": 0.04}), ("equations", {"equation": "u_t = u_xx"})],
)
def test_a_corrector_is_refused_for_what_it_was_not_trained_on(trained, part, change):
    with pytest.raises(ProblemError, match=f"trained for another choice of the {part}"):
        rolled(bed(**change), trained)


def test_a_long_roll_out_beyond_its_training_has_no_estimate(trained, monkeypatch):
    monkeypatch.setattr(rollout, "_BRIEF_SECONDS", 0)
    wild = 2.5 * torch.linspace(0, 6, 16, dtype=torch.float64).sin()[None, None]
    assert "left the range" in rolled(bed(end=0.1), trained, wild).reasons[0]
    assert rolled(bed(end=2), trained).estimated_error is None


def test_the_noise_study_finds_the_rates_of_a_linear_equation():
    found = study(bed("u_t = u_xx/10 + u/20", end=300, dt=0.1))
    # The fastest mode is the seventh, and the mean grows quickest.
    assert found.lipschitz == pytest.approx(4.9 - 0.05, rel=1e-2)
    assert found.lyapunov == pytest.approx(0.05, rel=5e-2)
    assert all(
        0.8 / dt < first < 1 / dt + found.lipschitz for dt, (first, _) in found.ratios.items()
    )


def test_a_flow_between_walls_trains_and_stays_finite():
    conditions = 'initial = ["u = sin(pi*y)", "v = 0"] | boundary = ["u = 0", "v = 0"]'
    table = "[hybrid] | cells = 8 | fine_cells = 16 | dt = 0.01 | trajectories = 2 | steps = 30"
    domain = 'x = [0, 2] | y = [0, 1] | periodic = ["x"] | t = [0, 0.05]'
    stated = problem("u v p", FLOW, domain, conditions, more=f"{table} | unroll = 1 | width = 4")
    run = Training(Testbed(stated)).run()
    scores = compare(run.testbed, run.trained, count=4, rivals=False).scores
    assert scores["indirect"].mse.mean() < scores["none"].mse.mean()
    # In flux form, only the walls and the solver change the momentum.
    state = starts(run.testbed, 1, "test", cells=(8, 8))[0]
    source = run.trained.stepper(run.testbed, "indirect", {}).network(state, 0.0)
    assert source[0, 0].sum().abs() < 1e-12 * source.abs().max() > 0


@pytest.mark.parametrize(("prompt", "shape"), [(0, (2, 5)), (3, (2, 11))])
def test_data_are_cut_short_when_the_clock_runs_late(prompt, shape):
    store = {}
    run = Training(bed(end=0.5, fine_cells=40000), store, timed=True)
    for _ in range(prompt):
        run.step(0.1)
    while "data" not in store:
        run.step(0.5)
    assert store["data"].shape[:2] == shape
