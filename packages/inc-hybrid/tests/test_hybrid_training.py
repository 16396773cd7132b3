import copy

import pytest
import torch
from grid_cases import FLOW, RING, problem

from inc_hybrid.hybrid.comparison import compare
from inc_hybrid.hybrid.noise import study
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.training import Training
from pde_core.errors import ProblemError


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
    relative = float(scores["indirect"].mse.mean() / 0.35) ** 0.5
    assert relative / 2 < rolled(bed(), trained).estimated_error < 5 * relative


def test_training_resumed_at_every_step_ends_bitwise_equal():
    settings = {"steps": 3, "end": 0.2, "modes": ["scaled", "indirect"]}
    whole, store = Training(bed(**settings)).run(), {}
    testbed = bed(**settings)
    run = Training(testbed, store)
    while not run.done:
        run.step()
        saved, run = copy.deepcopy(run.state_dict()), Training(testbed, store)
        run.load_state_dict(saved)
    torch.testing.assert_close(run.trained.weights, whole.trained.weights, rtol=0, atol=0)
    assert run.assess() == whole.assess()


def test_training_validation_and_test_starts_all_differ():
    testbed = bed()
    starts = torch.cat([testbed.starts(10, "data", 0)[0], testbed.starts(10, "test", 0)[0]])
    assert torch.pdist(starts.flatten(1)).min() > 0.01


@pytest.mark.parametrize(
    ("part", "change"),
    [("grid", {"cells": 20}), ("step", {"dt": 0.04}), ("equations", {"equation": "u_t = u_xx"})],
)
def test_a_corrector_is_refused_for_what_it_was_not_trained_on(trained, part, change):
    with pytest.raises(ProblemError, match=f"trained for another choice of the {part}"):
        rolled(bed(**change), trained)


def test_a_roll_out_beyond_its_training_has_no_estimate(trained):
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
    scores = compare(run.testbed, run.trained, starts=4, rivals=False).scores
    assert scores["indirect"].mse.mean() < scores["none"].mse.mean()
