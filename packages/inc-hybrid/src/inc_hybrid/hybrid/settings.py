"""The `[hybrid]` table."""

from typing import Literal

import attrs

from inc_hybrid.correction import Mode
from pde_core.settings import between, positive, setting


@attrs.frozen
class HybridSettings:
    cells: tuple[int, ...] | int | str | None = setting(
        None, "The coarse grid, on which the corrected solver runs."
    )
    dt: float | None = setting(None, "Its step; by default half the stable one.", positive)
    order: int | None = setting(None, "Its order in time.")
    fine_cells: tuple[int, ...] | int | str | None = setting(
        None, "The grid of the data: 4 times finer each way."
    )
    fine_dt: float | None = setting(None, "The longest step on that grid: `dt`.", positive)
    fine_order: int | None = setting(None, "The order in time on that grid.")
    spin_up: float = setting(0.0, "Time on the fine grid before a trajectory starts.", between(0))
    perturbation: float | None = setting(
        None,
        "Smooth noise on each start, as a share of its spread: 0.2, or 0 with `[random]`.",
        between(0),
    )
    trajectories: int = setting(32, "The number of training starts.", between(1, 4096))
    horizon: float | None = setting(
        None, "The length of a training trajectory: the whole interval.", positive
    )
    modes: tuple[Mode, ...] = setting(
        ("indirect",), "The modes to train, one after another. Roll-outs use the first."
    )
    network: Literal["cnn", "resnet", "unet", "fno", "deeponet"] = setting(
        "cnn", "`cnn`, `resnet`, `unet`, `fno` or `deeponet`."
    )
    width: int = setting(16, "Channels in each hidden layer.", between(1, 512))
    depth: int = setting(2, "Hidden layers.", between(1, 32))
    flux: bool = setting(True, "Correct conserved fields by the divergence of a learned flux.")
    steps: int | None = setting(
        None, "Optimizer steps for each mode: 2000, or as many as `--time` allows.", between(1)
    )
    unroll: int = setting(16, "The steps in a training roll-out grow from 1 to this.", between(1))
    batch: int = setting(16, "Roll-outs in each optimizer step.", between(1, 4096))
    rate: float = setting(1e-2, "The highest learning rate.", positive)
    penalty: float = setting(1e-6, "λ in loss + λ‖θ‖.", between(0))
    checkpoint: bool = setting(False, "Recompute each step for its gradient, to save memory.")
    seed: int = setting(0, "Seeds the starts, the weights and the batches.", between(0, 2**62))
    device: str = setting("cpu", "The torch device.")
