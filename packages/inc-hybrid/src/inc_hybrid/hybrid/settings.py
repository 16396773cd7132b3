"""The `[hybrid]` table."""

from typing import Literal

import attrs

from inc_hybrid.correction import Mode
from pde_core.runtime.settings import between, positive, setting

LOCAL_NETWORKS = ("cnn", "resnet", "unet")
"""Those of convolutions alone."""
MAX_BYTES = 1 << 30
"""Of training data."""


@attrs.frozen
class HybridSettings:
    cells: tuple[int, ...] | int | str | None = setting(
        None, "The coarse grid, on which the corrected solver runs."
    )
    dt: float | None = setting(None, "Its step; by default half the stable one.", positive)
    substeps: int = setting(
        1, "Steps of that solver in each `dt`. The network runs once for all.", between(1, 1000)
    )
    order: int | None = setting(None, "Its order in time.")
    fine_cells: tuple[int, ...] | int | str | None = setting(
        None, "The grid of the data: 4 times finer each way."
    )
    fine_dt: float | None = setting(
        None, "The longest step on that grid: the coarse one.", positive
    )
    fine_order: int | None = setting(None, "The order in time on that grid.")
    spin_up: float = setting(0.0, "Time on the fine grid before a trajectory starts.", between(0))
    stagger: float = setting(
        0.0, "If above 0, a case's test starts lie on one fine run, over so long.", between(0)
    )
    perturbation: float | None = setting(
        None,
        "Smooth noise on each start, as a share of its spread: 0.2, or 0 with `[random]`.",
        between(0),
    )
    trajectories: int | None = setting(
        None, "The number of training starts: 2 to 32, as their cost allows.", between(1, 4096)
    )
    cases: int | None = setting(
        None, "The values of `[parameters]` that they share: up to 16.", between(2, 4096)
    )
    at: dict[str, float | str] | None = setting(
        None, "The values of `[parameters]` in the roll-out: the middle of each range."
    )
    horizon: float | None = setting(
        None, "The length of each: the whole interval, if their cost allows.", positive
    )
    modes: tuple[Mode, ...] = setting(
        ("indirect",), "The modes to train, one after another. Roll-outs use the first."
    )
    network: Literal["cnn", "resnet", "unet", "fno", "deeponet"] = setting(
        "cnn", "`cnn`, `resnet`, `unet`, `fno` or `deeponet`."
    )
    width: int = setting(16, "Channels in each hidden layer.", between(1, 512))
    depth: int = setting(2, "Hidden layers.", between(1, 32))
    patch: int = setting(
        1, "The network works on blocks of so many cells along each axis.", between(1, 8)
    )
    informed: bool = setting(True, "It sees the forcing and the geometry, beside the state.")
    embedding: int | None = setting(
        None, "Learned inputs for each cell: 4 between walls in 2D and 3D, else 0.", between(0, 64)
    )
    flux: bool = setting(True, "Correct conserved fields by the divergence of a learned flux.")
    loss: Literal["states", "statistics"] | None = setting(
        None, "Learn the `states` of trajectories, or only their `statistics`."
    )
    scored: str | None = setting(
        None, 'Where the loss and the scores count states, such as `"x < 32"`: everywhere.'
    )
    statistics: dict[str, tuple[float, ...] | float | str] | None = setting(
        None, "Profiles to learn in place of the fine solver's."
    )
    steps: int | None = setting(
        None, "Optimizer steps for each mode: 2000, or as many as `--time` allows.", between(1)
    )
    unroll: int = setting(16, "The steps in a training roll-out grow from 1 to this.", between(1))
    lead: int = setting(0, "Steps before it, with no gradient: up to this many.", between(0))
    batch: int | None = setting(
        None, "Roll-outs in each optimizer step: 16, or fewer on large grids.", between(1, 4096)
    )
    rate: float = setting(1e-2, "The highest learning rate.", positive)
    penalty: float = setting(1e-6, "λ in loss + λ‖θ‖.", between(0))
    checkpoint: bool = setting(False, "Recompute each step for its gradient, to save memory.")
    precision: Literal["float32", "float64"] = setting("float64", "Of the solvers.")
    network_precision: Literal["float32", "bfloat16"] = setting(
        "float32", "Of the products in a network of convolutions."
    )
    compile: bool | None = setting(None, "Compile the steps: by default in a long run on the CPU.")
    seed: int = setting(0, "Seeds the starts, the weights and the batches.", between(0, 2**62))
    device: str = setting("cpu", "The torch device.")
