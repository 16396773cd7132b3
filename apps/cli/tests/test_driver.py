"""What the app does around any method: verdicts, budgets, signals and checkpoints."""

import itertools
import math
import signal
import time
from pathlib import Path

import pytest
import scripted_method

from corrix.runs.history import History
from io_archive.tables import read_csv

pytestmark = pytest.mark.usefixtures("no_pictures")


def history(folder):
    return read_csv(Path(folder, "history.csv").read_bytes())


@pytest.mark.parametrize(
    ("script", "verdict"),
    [({"estimate": 0.009}, "trusted"), ({"estimate": 0.011}, "doubtful"), ({}, "doubtful")],
)
def test_the_verdict_follows_the_estimate_and_the_tolerance(scripted, summary, script, verdict):
    outcome = scripted(**script)
    assert summary("run")["verdict"] == verdict
    assert f"verdict: {verdict}" in outcome.err and "100%" in outcome.err
    assert outcome.out == ""


def test_an_estimate_that_is_no_number_is_not_trusted(scripted, summary):
    scripted("--set=training.estimate=nan")
    assert summary("run")["verdict"] == "doubtful"


def test_the_method_never_sees_the_exact_solution(scripted, summary):
    scripted("--set=exact.u=2*U", estimate=1e-3)
    problem = scripted_method.seen[0]
    assert not problem.exact and "exact" not in problem.document
    assert "differs from [exact]" in summary("run")["reasons"][-1]


def test_an_offset_hides_no_error(scripted, summary):
    scripted("--set=exact.u=300 + x", answer={"u": "300.01 + x"})
    assert summary("run")["error"]["u"] == pytest.approx(0.01 * math.sqrt(12), rel=1e-3)


def test_a_constant_is_judged_against_its_size(scripted, summary):
    scripted("--set=exact.u=300", answer={"u": "303"})
    assert summary("run")["error"]["u"] == pytest.approx(0.01)


def test_quantities_are_measured_on_the_result(scripted, summary):
    scripted("--set=quantities.heat={integral = 'u'}", answer={"u": "t*x^2"})
    assert summary("run")["quantities"] == pytest.approx({"heat": 0.5 / 3})


def test_divergence_exits_3_and_keeps_the_last_good_state(corrix, scripted, summary):
    assert "The loss is NaN." in scripted(diverge_at=4, estimate=0, code=3).err
    assert (summary("run")["verdict"], summary("run")["steps"]) == ("failed", 4)
    Path("points.csv").write_text("x,t\n0.5,0\n")
    outcome = corrix("eval", "run", "--points", "points.csv")
    assert outcome.out == "x,t,u\n0.5,0,1\n" and "failed" in outcome.err
    corrix("resume", "run", code=3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_in_hand(corrix, scripted, summary, number):
    handler = signal.getsignal(number)
    assert "corrix resume run" in scripted(signal=number, signal_at=3, code=128 + number).err
    assert signal.getsignal(number) is handler
    assert list(history("run")["step"]) == [1, 2, 3, 4]
    assert "none yet" in corrix("show", "run").out
    corrix("resume", "run")
    assert list(history("run")["loss"]) == [0.5**step for step in range(1, 11)]
    finished = summary("run")
    assert "already finished" in corrix("resume", "run").err
    assert summary("run") == finished


def test_a_budget_spans_all_sittings_and_leaves_time_for_the_results(
    corrix, scripted, summary, monkeypatch
):
    monkeypatch.setattr(time, "monotonic", itertools.count(1, 0.1).__next__)
    scripted("--time=100", steps=10**9, signal=signal.SIGINT, signal_at=200, code=130)
    corrix("resume", "run")
    shares = [spent for spent in scripted_method.seen if isinstance(spent, float | int)]
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (pytest.approx(0, abs=0.01), 1)
    assert 90 < summary("run")["seconds"] < 100


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "inf"])
def test_a_budget_must_be_a_positive_number(scripted, budget):
    assert "--time" in scripted(f"--time={budget}", code=2).err


def test_a_long_history_is_thinned_the_same_way_across_a_restart():
    unbroken, restarted = History(), History()
    for step in range(1, 20_004):
        if step == 10_007:
            restarted = History.from_state(restarted.state_dict())
        for kept in (unbroken, restarted):
            kept.add({"step": step} | ({"late": 1.0} if step > 20_002 else {}))
    assert restarted.as_csv() == unbroken.as_csv()
    assert list(unbroken.columns["step"]) == [*range(1, 10_000), *range(10_000, 20_001, 10), 20_003]
    assert unbroken.latest == {"late": 1.0}
