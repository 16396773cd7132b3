"""Two processes under torchrun end where one does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from problem_texts import CAVITY

import corrix as api

SMALL = ["--set=network.features=6", "--set=network.hidden=[6]"]
CORRECTOR = [
    f"--set=hybrid.{setting}"
    for setting in (
        "cells=8",
        "fine_cells=20000",
        "dt=0.05",
        "trajectories=4",
        "width=3",
        "batch=5",
    )
]
RING = """
fields = ["u"]
equations = ["u_t + u*u_x = u_xx/5"]
domain = { x = [0, "2*pi"], t = [0, 0.2], periodic = ["x"] }
conditions = { initial = "u = sin(x)" }
simulate = { solver = "fourier" }
"""
COMMANDS = {
    "gauss-newton": ["solve", "rod.toml", "--steps=4", *SMALL],
    "adam": [
        *("solve", "cavity.toml", "--steps=12", *SMALL, "--set=training.optimizer=adam"),
        *(
            "--set=training.points=37",
            "--set=training.precision=float64",
            "--set=training.warmup=0",
        ),
    ],
    "hybrid": ["hybrid", "train", "ring.toml", "--steps=6", *CORRECTOR, "--set=hybrid.unroll=2"],
}


def torchrun(*arguments):
    launch = "torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2 -m"
    line = [sys.executable, "-m", *launch.split(), "--", "corrix", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(line, capture_output=True, text=True, env=environment, timeout=240)


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@pytest.mark.parametrize("name", COMMANDS)
def test_two_processes_agree_with_one(corrix, no_pictures, summary, name):
    Path("cavity.toml").write_text(CAVITY)
    Path("ring.toml").write_text(RING)
    corrix(*COMMANDS[name], "--out=one")
    shared = torchrun(*COMMANDS[name], "--out=two")
    assert shared.returncode == 0, shared.stderr
    assert shared.stderr.count("verdict:") == 1
    points = torch.rand(50, 2, generator=torch.Generator().manual_seed(0)).double() / 5
    torch.testing.assert_close(
        *(api.load(out)(points) for out in ("one", "two")),
        rtol=0,
        atol=3e-5 if name == "hybrid" else 1e-7,
    )
    histories = [Path(out, "history.csv").read_text().splitlines()[3] for out in ("one", "two")]
    one, two = ([float(v or 0) for v in row.split(",")[2:]] for row in histories)
    assert two == pytest.approx(one, rel=3e-3 if name == "hybrid" else 1e-6, nan_ok=True)
