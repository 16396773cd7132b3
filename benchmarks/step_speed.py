"""One training step with the paper's networks and batches: Corrix against JAX and DeepXDE."""

import tempfile
from importlib.resources import files
from pathlib import Path

from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import at_best_threads, seconds_per_call

CASES = ("cavity-3200", "allen-cahn", "kuramoto-sivashinsky")
PEERS = {
    "JAX": ("benchmarks.peers.jax_scale:step_seconds", 3.0, 5.0),
    "DeepXDE": ("benchmarks.peers.deepxde_pinn:step_seconds", 8.0, 15.0),
}


def step_seconds(name: str) -> float:
    """The whole of `run.step()`: fresh points, the correction, the diagnostics and Adam."""
    from corrix.methods import solve as solving
    from pde_core.problem import read_problem

    text = (files("corrix") / "examples" / f"{name}.toml").read_text(encoding="utf-8")
    problem = read_problem(text, {"training.recipe": "paper"})
    with tempfile.TemporaryDirectory() as folder:
        return seconds_per_call(solving.start(problem, Path(folder)).step)


def main() -> None:
    card = Scorecard("One step")
    for name in chosen_cases(CASES):
        ours, threads = at_best_threads("benchmarks.step_speed:step_seconds", name)
        card.note(f"{name}: Corrix, ms ({threads} of 2 cores)", 1e3 * ours)
        for peer, (function, must, aim) in PEERS.items():
            theirs, threads = at_best_threads(function, name)
            card.note(f"{name}: {peer}, ms ({threads} of 2 cores)", 1e3 * theirs)
            card.at_least(f"{name}: times faster than {peer}", theirs / ours, must, aim)
    card.finish()


if __name__ == "__main__":
    main()
