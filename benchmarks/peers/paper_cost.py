"""What the paper's training would cost on this machine."""

from benchmarks.harness.timing import at_best_threads
from benchmarks.peers.recipes import RECIPES


def paper_cost(name: str) -> float:
    """Seconds: the paper's step count times one step of the JAX baseline, timed now."""
    return RECIPES[name].steps * at_best_threads("benchmarks.peers.jax_scale:step_seconds", name)[0]
