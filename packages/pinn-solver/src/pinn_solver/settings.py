"""The tables `[training]` and `[correction]`. None stands for "derived from the problem"."""

from typing import Literal

import attrs

from pde_core.runtime.settings import between, positive, setting

MAX_POINTS = 200_000
MAX_WINDOWS = 256
WEIGHT_KINDS = ("equations", "initial", "boundary", "interface", "data")

OptimizerName = Literal["adam", "soap", "gauss-newton"]
Exact = Literal["initial", "walls", "impermeable"]


@attrs.frozen
class CorrectionSettings:
    strength: float | None = setting(None, "Multiplies the correction; 0 turns it off.", between(0))
    tau: float | None = setting(
        None, "τ_sc, in the unit of time; a pure number for steady diffusion.", positive
    )
    tau_alpha: float | None = setting(None, "τ_α, a pure number.", positive)
    gamma: dict[str, float] | float | None = setting(
        None, "γ: one number, or a table by field. Derived: each field's diffusivity.", between(0)
    )
    pairs: tuple[str, ...] | None = setting(
        None, 'For each equation its field, `"-field"` to flip its sign, or `""` for none.'
    )


@attrs.frozen
class TrainingSettings:
    seed: int = setting(0, "Seeds the weights and the points.", between(0, 2**62))
    steps: int = setting(0, "The most steps in all; 0 for no limit.", between(0))
    effort: float | None = setting(
        None,
        "The most work, in counted seconds of a nominal core; 0 for none. `--time` replaces it.",
        between(0),
    )
    target: float | None = setting(None, "A phase stops near this scaled residual.", between(0))
    optimizer: tuple[OptimizerName, ...] | OptimizerName | None = setting(
        None, "`adam`, `soap` or `gauss-newton`; a list makes a sequence of phases."
    )
    shares: tuple[float, ...] | None = setting(None, "Each phase's share of the budget.", positive)
    points: tuple[int, ...] | int | None = setting(
        None,
        "Interior points a step, or a list by phase; 0 follows the network's size.",
        between(0, MAX_POINTS),
    )
    condition_points: int = setting(
        0,
        "Initial points, and boundary points, a step; 0 follows `points`.",
        between(0, MAX_POINTS),
    )
    rate: float | None = setting(None, "The peak learning rate of Adam and SOAP.", positive)
    final_rate: float = setting(1e-10, "Where the cosine decay ends.", between(0))
    warmup: int = setting(200, "Steps over which the rate rises from 0.", between(0))
    weights: dict[str, float] | None = setting(
        None,
        "Loss weights: `equations`, `initial`, `boundary`, `interface`, `data`, or a place.",
        between(0),
    )
    sampling: Literal["fresh", "fixed"] = setting("fresh", "`fresh` points each step, or `fixed`.")
    cluster: float | None = setting(None, "How much points crowd the walls.", between(0, 1))
    follow: float | None = setting(
        None, "The share of points that follow the residual.", between(0, 0.95)
    )
    lattice: int = setting(
        0, "Snap a box's points to the centres of this many cells a side.", between(0, 1 << 20)
    )
    points_file: str = setting("", "A CSV of interior points to draw from.")
    windows: int | None = setting(
        None, "Equal time windows; 0 lets Gauss-Newton choose them.", between(0, MAX_WINDOWS)
    )
    window_steps: int = setting(
        45, "Gauss-Newton adapts only while each window can still have this many steps.", between(1)
    )
    grow: bool | None = setting(None, "Widen the network when Gauss-Newton stalls.")
    exact: tuple[Exact, ...] | None = setting(
        None, "Conditions built into the network: `initial`, `walls`, `impermeable`."
    )
    layer: float | None = setting(
        None, "Relative thickness of wall layers that get inputs of their own.", between(0, 1)
    )
    singular_inputs: bool = setting(True, "Give kinks and jumps of the start inputs of their own.")
    shape_inputs: bool = setting(
        True, "Do so for the small holes and sharp corners of a 2D region."
    )
    narrow_features: bool = setting(
        True, "Crowd points at narrow sources, short pulses and thin layers."
    )
    scale: bool = setting(True, "Scale the fields, equations and conditions to size 1.")
    seam_order: int | None = setting(
        None, "Highest derivative matched across a period that is not built in.", between(0, 3)
    )
    precision: Literal["float32", "float64"] | None = setting(
        None, "Of Adam and SOAP. Gauss-Newton always uses `float64`."
    )
    compile: bool | None = setting(None, "Compile the step of Adam and SOAP. It needs `g++`.")
    threads: int | None = setting(None, "Threads of torch.", between(1, 1024))
    device: str = setting("cpu", "`cpu`, or a CUDA device such as `cuda`.")
