"""Whole runs with `--device cuda`, on a stand-in that has CUDA's rules on mixing devices."""

import gc
import signal
from pathlib import Path
from unittest import mock

import pytest
import torch
from pretend_gpu import pretend_gpu
from problem_texts import HEAT, LINE, SQUARE, text

import corrix as api
from inc_hybrid.hybrid.fitting import Fit
from pde_core.capturing import captured

pytestmark = pytest.mark.usefixtures("no_pictures")

RING = """
fields = ["u"]
equations = ["u_t + u*u_x = u_xx/5 + a*sin(x)"]
domain = { x = [0, "2*pi"], t = [0, 0.1], periodic = ["x"] }
conditions = { initial = "u = sin(x)" }
random = { a = { uniform = [0, 1] } }
simulate = { solver = "fourier" }
hybrid = { cells = 8, fine_cells = 16, dt = 0.05, trajectories = 2, width = 2, unroll = 2 }
"""
PATCHWORK = ["solve", "--set=network.kind=patchwork", "--steps=1"]
RUNS = {
    "patchwork": (text("u", ["-lap(u) = 1"], SQUARE, 'boundary = "u = 0"'), PATCHWORK),
    "patchwork in time": (HEAT, PATCHWORK),
    "patchwork with an unknown": (
        text("u", ["-k*u_xx = 2"], LINE, 'boundary = "u = 0"')
        + '[unknowns]\nk = 2\n[data]\nfiles = ["seen.csv"]',
        PATCHWORK,
    ),
    "deep": (HEAT, ["solve", "--steps=2", "--set=network.features=4", "--set=network.hidden=[4]"]),
    "simulate": (RING, ["simulate", "--cells=8", "--dt=0.05"]),
}
POINTS = torch.tensor([[0.3, 0.05], [0.6, 0.1]], dtype=torch.float64)


@pytest.fixture
def gpu():
    with pretend_gpu() as calls:
        yield calls


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2).lerp_(there, 0.5),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.numpy(),
    ],
)
def test_the_stand_in_refuses_what_cuda_does(gpu, fault):
    there = torch.tensor([0.0, 1.0], device="cuda")
    assert (there[[1, 0]] * torch.tensor(2)).cpu().tolist() == [2, 0]
    with pytest.raises((RuntimeError, TypeError), match="device"):
        fault(there)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_the_device_ends_where_it_does_on_the_cpu(corrix, name):
    problem, (command, *options) = RUNS[name]
    Path("problem.toml").write_text(problem)
    Path("seen.csv").write_text("x,u\n0.2,0.16\n0.5,0.25\n0.7,0.21\n")
    corrix(command, "problem.toml", *options, "--out=cpu")
    with pretend_gpu():
        corrix(command, "problem.toml", *options, "--out=cuda", "--device=cuda")
    results = [api.load(out) for out in ("cpu", "cuda")]
    found = [result(POINTS[:, : len(result.coordinates)]) for result in results]
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-8)


def test_a_corrector_that_learns_statistics_resumes_on_the_device(corrix, gpu, monkeypatch):
    Path("ring.toml").write_text(RING)
    step = Fit.step
    with monkeypatch.context() as patch:
        patch.setattr(Fit, "step", lambda *own: signal.raise_signal(signal.SIGINT) or step(*own))
        options = "--set=hybrid.loss=statistics", "--steps=3", "--device=cuda", "--out=run"
        corrix("hybrid", "train", "ring.toml", *options, code=130)
    assert "verdict" in corrix("resume", "run").err


def test_training_on_random_forcing_records_once_and_uses_no_tf32(corrix, gpu, monkeypatch):
    Path("ring.toml").write_text(RING)
    step, settings, precisions, graphs = Fit.step, torch.backends.cudnn.conv, [], []

    def watched(fit, share):
        before, layer = gpu.captured.call_count, fit.corrector.network.last.kernel

        def note(*_):
            precisions.append(settings.fp32_precision)

        with layer.weight.register_hook(note), fit.corrector.network.register_forward_hook(note):
            row = step(fit, share)
        graphs.append(gpu.captured.call_count - before)
        return row

    monkeypatch.setattr(Fit, "step", watched)
    corrix("hybrid", "train", "ring.toml", "--steps=2", "--device=cuda", "--out=run")
    assert graphs == [2, 0]  # the step, and its gradient
    assert set(precisions) == {"ieee"} and settings.fp32_precision == "tf32"
    corrix("hybrid", "compare", "run", "--device=cuda")
    assert gpu.synchronize.called


def test_no_garbage_is_collected_while_a_graph_is_recorded(monkeypatch):
    monkeypatch.setattr(torch, "cuda", mock.MagicMock())
    collecting = []
    captured(lambda x: [collecting.append(gc.isenabled()) or x], torch.ones(1))
    assert collecting == [True, True, True, False] and gc.isenabled()
