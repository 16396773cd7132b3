"""Wall-clock timing, and fresh processes that are held to a number of cores."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CORES = sorted(os.sched_getaffinity(0))

# JAX sizes its thread pool by the cores that it may use, so these are set before any import.
_CALL = """
import importlib, json, os, sys
cores, module, name, arguments = json.load(sys.stdin)
os.sched_setaffinity(0, cores)
print("\\n" + json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


def seconds_per_call(call: Callable[[], object], seconds: float = 2.0, warm_up: int = 3) -> float:
    """The median of five or more rounds that fill about `seconds`. `call` waits for its result."""
    for _ in range(warm_up):
        call()
    rounds: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 5 or time.perf_counter() < deadline:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() < start + seconds / 10:
            call()
            calls += 1
        rounds.append((time.perf_counter() - start) / calls)
    return statistics.median(rounds)


def in_own_process(function: str, *arguments: object, threads: int = 1) -> Any:
    """Call "package.module:name" in a fresh interpreter on `threads` cores. Values are JSON."""
    request = json.dumps([CORES[-threads:], *function.split(":"), arguments])
    done = subprocess.run(
        [sys.executable, "-c", _CALL],
        input=request,
        capture_output=True,
        text=True,
        cwd=ROOT,
        env={**os.environ, "OMP_NUM_THREADS": str(threads)},
    )
    if done.returncode:
        raise RuntimeError(f"{function} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def at_best_threads(function: str, *arguments: object) -> tuple[float, int]:
    """The least time that `function` returns on one core or two, and that number of cores."""
    counts = range(1, min(len(CORES), 2) + 1)
    return min((in_own_process(function, *arguments, threads=n), n) for n in counts)
