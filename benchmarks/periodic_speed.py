"""Fourier steps against exponax, forward and with gradients, and the time per cell at scale.

Both take second-order ETD steps in float32 from the same start. exponax's de-aliasing keeps two
thirds of its modes in a quadratic term, and half in a cubic one. Corrix holds just those modes
and pads them, so both form their products on the same grid.

The final fields, and the gradients of their sum of squares, are compared on Corrix's whole grid.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from scipy.signal import resample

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


def measured(case: Case, *calls: Callable[[], Any]) -> list[float]:
    """Seconds per step."""
    return [seconds_per_call(call, 0.5, warm_up=1) / case.steps for call in calls]


def without_divergence(velocity: np.ndarray) -> np.ndarray:
    """Of `(batch, dimensions, *cells)`."""
    axes = tuple(range(2, velocity.ndim))
    waves = np.stack(np.meshgrid(*map(np.fft.fftfreq, velocity.shape[2:]), indexing="ij"))
    directions = waves / np.maximum(np.linalg.norm(waves, axis=0), 1e-30)
    modes = np.fft.fftn(velocity, axes=axes)
    modes -= directions * (directions * modes).sum(1, keepdims=True)
    return np.asarray(np.fft.ifftn(modes, axes=axes).real)


def differences(case: Case, ours: Path, theirs: Path) -> dict[str, float]:
    """In L2, over what the steps changed, so that a start that barely moves flatters neither."""
    start, found = case.start(case.cells), {}
    for what, unmoved in {"fields": start, "gradients": 2 * start}.items():
        own, other = (np.load(file)[what].astype(np.float64) for file in (ours, theirs))
        for axis in range(2, other.ndim):
            other = resample(other, case.cells, axis=axis)
        if what == "gradients" and case.equation.startswith("flow"):
            # The answer to a start with divergence is each library's own convention.
            own, other = without_divergence(own), without_divergence(other)
        found[what] = float(np.linalg.norm(own - other) / np.linalg.norm(other - unmoved))
    return found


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


def corrix_side(names: list[str], folder: str) -> dict[str, list[float]]:
    import torch

    from pde_solvers.stepping import advance, compiled

    def measure(name: str, stepper: Any) -> list[float]:
        case = CASES[name]
        start = torch.from_numpy(case.start(case.cells))

        def forward(state: torch.Tensor = start) -> torch.Tensor:
            return advance(stepper, state, 0.0, case.steps)

        def gradient() -> torch.Tensor:
            state = start.clone().requires_grad_()
            return torch.autograd.grad(forward(state).square().sum(), state)[0]

        file = Path(folder, f"corrix-{name}.npz")
        np.savez(file, fields=forward().numpy(), gradients=gradient().numpy())
        return measured(case, forward, gradient)

    results = {}
    for name in names:
        stepper = compiled(plain := corrix_stepper(CASES[name]))
        # Libraries are built for one number of threads, and small grids gain nothing from two.
        if stepper is plain or torch.get_num_threads() == 1:
            results[name] = measure(name, stepper)
    return results


def in_velocity(case: Case, forward: Callable[[Any], Any]) -> tuple[Any, Callable[[Any], Any]]:
    """exponax steps a plane flow's u_y − v_x. Its start, and `forward` between velocities."""
    from jax.numpy import fft

    kx, ky = np.meshgrid(*[np.fft.fftfreq(case.points, 1 / case.points)] * 2, indexing="ij")
    stream = np.stack([-1j * ky, 1j * kx]) / np.maximum(kx**2 + ky**2, 1)

    def curl(velocity: Any) -> Any:
        modes = fft.fft2(velocity)
        return fft.ifft2(1j * (ky * modes[:, :1] - kx * modes[:, 1:])).real

    def wrapped(velocity: Any) -> Any:
        return fft.ifft2(stream * fft.fft2(forward(curl(velocity)))).real

    return curl(case.start(case.points)), wrapped


def exponax_side(names: list[str], folder: str) -> dict[str, list[float]]:
    import exponax
    import jax

    kinds = {
        "ks": exponax.stepper.KuramotoSivashinskyConservative,
        "gray-scott": exponax.stepper.reaction.GrayScott,
        "flow-2d": exponax.stepper.NavierStokesVorticity,
        "flow-3d": exponax.stepper.NavierStokesVelocity,
    }

    def with_gradient(forward: Callable[[Any], Any]) -> Any:
        return jax.jit(jax.grad(lambda state: (forward(state) ** 2).sum()))

    def measure(name: str) -> list[float]:
        case = CASES[name]
        stepper = kinds[case.equation](case.dimensions, case.length, case.points, DT, order=2)
        # This stays among the modes between steps, as Corrix does.
        repeated = exponax.RepeatedStepper(stepper, case.steps)
        forward = jax.jit(jax.vmap(repeated) if case.batch > 1 else lambda u: repeated(u[0])[None])
        start = values = jax.numpy.asarray(case.start(case.points))
        gradient = with_gradient(forward)
        if case.equation == "flow-2d":
            start, compared = in_velocity(case, forward)
            fields, gradients = compared(values), with_gradient(compared)(values)
        else:
            fields, gradients = forward(start), gradient(start)
        np.savez(Path(folder, f"exponax-{name}.npz"), fields=fields, gradients=gradients)
        return measured(
            case,
            lambda: forward(start).block_until_ready(),
            lambda: gradient(start).block_until_ready(),
        )

    return {name: measure(name) for name in names}


def tenfold() -> dict[str, float]:
    """The time per cell on the larger grid of each pair, over that on the smaller."""
    import torch

    def per_cell(case: Case) -> float:
        stepper, start = corrix_stepper(case), torch.from_numpy(case.start(case.cells))
        seconds = seconds_per_call(lambda: stepper.leap(start, 0.0, case.steps), 0.5, warm_up=1)
        return seconds / case.steps / start.numel()

    return {name: per_cell(large) / per_cell(small) for name, (small, large) in TENFOLD.items()}


def against_exponax(card: Scorecard, names: list[str], folder: str) -> None:
    ours, theirs = (
        [
            in_own_process(f"benchmarks.periodic_speed:{side}", names, folder, threads=n)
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
        files = (Path(folder, f"{side}-{name}.npz") for side in ("corrix", "exponax"))
        for what, difference in differences(CASES[name], *files).items():
            card.at_most(f"{name}: the {what} differ by", difference, must=1e-2)


def main() -> None:
    chosen, card = chosen_cases([*CASES, "tenfold"]), Scorecard("Periodic problems")
    with tempfile.TemporaryDirectory() as folder:
        against_exponax(card, [name for name in chosen if name in CASES], folder)
    if "tenfold" in chosen:
        for name, ratio in in_own_process("benchmarks.periodic_speed:tenfold").items():
            card.at_most(f"{name}: time per cell at ten times the cells", ratio, must=2)
    card.finish()


if __name__ == "__main__":
    main()
