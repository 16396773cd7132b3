"""Fourier steps against exponax, forward and with gradients, and the time per cell at scale.

Both take second-order ETD steps in float32 from the same start. exponax's de-aliasing keeps two
thirds of its modes in a quadratic term, and half in a cubic one. Corrix holds just those modes
and pads them, so both form their products on the same grid.
"""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import CORES, in_own_process, seconds_per_call

DT = 0.01
_ADVECTION = "{0}_t + dot([{1}], grad({0})) + p_{2} = 0.01*lap({0})"
EQUATIONS = {
    "ks": ["u_t + u*u_x + u_xx + u_xxxx = 0"],
    "gray-scott": [
        "u_t = 2e-5*lap(u) + 0.04*(1 - u) - u*v^2",
        "v_t = 1e-5*lap(v) - 0.1*v + u*v^2",
    ],
    "flow-2d": [*map(_ADVECTION.format, "uv", ["u, v"] * 2, "xy"), "div([u, v]) = 0"],
    "flow-3d": [*map(_ADVECTION.format, "uvw", ["u, v, w"] * 3, "xyz"), "div([u, v, w]) = 0"],
}


@attrs.frozen
class Case:
    equation: str
    dimensions: int
    points: int
    steps: int
    length: float = 2 * math.pi
    batch: int = 1

    @property
    def cells(self) -> int:
        return self.points // 2 if self.equation == "gray-scott" else 2 * self.points // 3

    def start(self, count: int) -> np.ndarray:
        """Smooth, and for a flow free of divergence: `(batch, channels, *[count] * dimensions)`."""
        angles = np.meshgrid(
            *[np.arange(count) * 2 * np.pi / count] * self.dimensions, indexing="ij"
        )
        waves = round(self.length / 16) if self.dimensions == 1 else 1
        others = [waves * angle for angle in (*angles[1:], angles[0])]
        fields = [np.sin(angle) + 0.5 * np.cos(2 * angle + n) for n, angle in enumerate(others)]
        return np.stack([0.3 * np.stack(fields)] * self.batch).astype(np.float32)


CASES = {
    "ks-96": Case("ks", 1, 96, 400, 32),
    "ks-256": Case("ks", 1, 256, 400, 64),
    "ks-256-batch-32": Case("ks", 1, 256, 100, 64, 32),
    "ks-4096": Case("ks", 1, 4096, 100, 1024),
    "ks-65536": Case("ks", 1, 65536, 20, 16384),
    "flow-64x64": Case("flow-2d", 2, 64, 100),
    "flow-256x256": Case("flow-2d", 2, 256, 20),
    "gray-scott-256x256": Case("gray-scott", 2, 256, 20),
    "flow-32x32x32": Case("flow-3d", 3, 32, 20),
    "flow-64x64x64": Case("flow-3d", 3, 64, 5),
}
TENFOLD = {
    "1D": (Case("ks", 1, 6000, 20, 1024), Case("ks", 1, 60000, 20, 10240)),
    "2D": (Case("flow-2d", 2, 240, 10), Case("flow-2d", 2, 768, 4)),
    "3D": (Case("flow-3d", 3, 45, 2), Case("flow-3d", 3, 96, 2)),
}


def measured(
    case: Case, forward: Callable[[], Any], gradient: Callable[[], Any], moved: Any
) -> list[float]:
    """Seconds per step both ways, and how far the first field moved, to compare the two results."""
    seconds = [seconds_per_call(call, 0.5, warm_up=1) / case.steps for call in (forward, gradient)]
    return [*seconds, float(np.sqrt(np.mean(np.square(moved))))]


def corrix_stepper(case: Case) -> Any:
    import torch

    from pde_core.problem import read_problem
    from pde_solvers.fourier.family import FourierFamily
    from pde_solvers.stepping import Options

    axes, equations = "xyz"[: case.dimensions], EQUATIONS[case.equation]
    fields = [*"uvw"[: case.dimensions], "p"][: len(equations)]
    lines = [f"fields = {fields}", f"equations = {equations}", "[domain]", "t = [0, 1]"]
    lines += [f"periodic = {list(axes)}", *(f"{axis} = [0, {case.length}]" for axis in axes)]
    lines += ["[conditions]", f"initial = {[f'{name} = 0' for name in fields[: len(axes)]]}"]
    family = FourierFamily(read_problem("\n".join(lines)))
    return family.stepper((case.cells,) * len(axes), DT, Options(2, dtype=torch.float32))


def corrix_side(names: list[str]) -> dict[str, list[float]]:
    import torch

    from pde_solvers.stepping import advance, compiled

    def measure(case: Case, stepper: Any) -> list[float]:
        start = torch.from_numpy(case.start(case.cells))

        def forward(state: torch.Tensor = start) -> torch.Tensor:
            return advance(stepper, state, 0.0, case.steps)

        def gradient() -> None:
            state = start.clone().requires_grad_()
            torch.autograd.grad(forward(state).square().sum(), state)

        return measured(case, forward, gradient, (forward() - start)[:, 0].numpy())

    results = {}
    for name in names:
        stepper = compiled(plain := corrix_stepper(CASES[name]))
        # Libraries are built for one number of threads, and small grids gain nothing from two.
        if stepper is plain or torch.get_num_threads() == 1:
            results[name] = measure(CASES[name], stepper)
    return results


def exponax_side(names: list[str]) -> dict[str, list[float]]:
    import exponax
    import jax

    kinds = {
        "ks": exponax.stepper.KuramotoSivashinskyConservative,
        "gray-scott": exponax.stepper.reaction.GrayScott,
        "flow-2d": exponax.stepper.NavierStokesVorticity,
        "flow-3d": exponax.stepper.NavierStokesVelocity,
    }

    def measure(case: Case) -> list[float]:
        stepper = kinds[case.equation](case.dimensions, case.length, case.points, DT, order=2)
        # This stays among the modes between steps, as Corrix does.
        repeated = exponax.RepeatedStepper(stepper, case.steps)
        forward = jax.jit(jax.vmap(repeated) if case.batch > 1 else lambda u: repeated(u[0])[None])
        gradient = jax.jit(jax.grad(lambda state: (forward(state) ** 2).sum()))
        values = case.start(case.points)
        kx, ky = np.meshgrid(
            *[np.fft.fftfreq(min(case.points, 256), 1 / case.points)] * 2, indexing="ij"
        )
        if vorticity := case.equation == "flow-2d":
            u, v = np.fft.fft2(values[0])
            values = np.fft.ifft2(1j * (kx * v - ky * u)).real[None, None].astype(np.float32)
        start = jax.numpy.asarray(values)
        moved = np.asarray(forward(start) - start)[:, 0]
        if vorticity:
            moved = np.fft.ifft2(1j * ky * np.fft.fft2(moved) / np.maximum(kx**2 + ky**2, 1)).real
        return measured(
            case,
            lambda: forward(start).block_until_ready(),
            lambda: gradient(start).block_until_ready(),
            moved,
        )

    return {name: measure(CASES[name]) for name in names}


def tenfold() -> dict[str, float]:
    """The time per cell on the larger grid of each pair, over that on the smaller."""
    import torch

    def per_cell(case: Case) -> float:
        stepper, start = corrix_stepper(case), torch.from_numpy(case.start(case.cells))
        seconds = seconds_per_call(lambda: stepper.leap(start, 0.0, case.steps), 0.5, warm_up=1)
        return seconds / case.steps / start.numel()

    return {name: per_cell(large) / per_cell(small) for name, (small, large) in TENFOLD.items()}


def main() -> None:
    chosen = chosen_cases([*CASES, "tenfold"])
    names, card = [name for name in chosen if name in CASES], Scorecard("Periodic problems")
    ours, theirs = (
        [
            in_own_process(f"benchmarks.periodic_speed:{side}", names, threads=n)
            for n in (1, 2)[: len(CORES)]
        ]
        for side in ("corrix_side", "exponax_side")
    )
    for name in names:
        best = [np.min([run[name] for run in runs if name in run], 0) for runs in (ours, theirs)]
        for way, own, other in zip(("forward", "gradient"), *best):
            what = (
                f"{name}, {way}: exponax {1e6 * other:,.1f} µs a step over Corrix {1e6 * own:,.1f}"
            )
            card.at_least(what, float(other / own), must=1, aim=2)
        card.at_most(f"{name}: the results differ by", abs(best[0][2] / best[1][2] - 1), must=1e-2)
    if "tenfold" in chosen:
        for name, ratio in in_own_process("benchmarks.periodic_speed:tenfold").items():
            card.at_most(f"{name}: time per cell at ten times the cells", ratio, must=2)
    card.finish()


if __name__ == "__main__":
    main()
