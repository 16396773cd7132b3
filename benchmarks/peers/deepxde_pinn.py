"""DeepXDE on torch: its plain step with the paper's networks, and its best within a given time."""

import importlib
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import torch

from affine_fourier import NetworkSettings, build_network
from benchmarks.harness.timing import seconds_per_call
from benchmarks.peers.recipes import CONDITION_POINTS, RECIPES, Recipe

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

_ADAM_SHARE = 0.3


@attrs.frozen
class _Columns:
    """The derivatives of the fields along `axes`, each taken only if a residual uses it."""

    recipe: Recipe
    points: torch.Tensor
    fields: torch.Tensor
    axes: str

    def __getitem__(self, field: int) -> torch.Tensor:
        if field >= self.fields.shape[1]:
            raise IndexError(field)
        values = self.fields
        # DeepXDE keeps each Jacobian for the step, so lower orders are not taken twice.
        for axis in self.axes:
            values = dde.grad.jacobian(
                values, self.points, field, list(self.recipe.bounds).index(axis)
            )
            field = 0
        return values if self.axes else values[:, field : field + 1]


def _pde(recipe: Recipe) -> Callable[[torch.Tensor, torch.Tensor], list[Any]]:
    def residuals(points: torch.Tensor, fields: torch.Tensor) -> list[Any]:
        def columns(axes: str) -> Any:
            return _Columns(recipe, points, fields, axes)

        return recipe.residuals(columns)

    return residuals


def _geometry(recipe: Recipe) -> Any:
    if recipe.initial is None:
        return dde.geometry.Rectangle([0, 0], [1, 1])
    line, times = (
        dde.geometry.Interval(*recipe.bounds["x"]),
        dde.geometry.TimeDomain(*recipe.bounds["t"]),
    )
    return dde.geometry.GeometryXTime(line, times)


def _soft_problem(recipe: Recipe, interior: int, edge: int) -> tuple[Any, list[float]]:
    """The problem with its conditions in the loss, and the weights of the loss terms."""
    geometry, initial = _geometry(recipe), recipe.initial
    if initial is None:
        lid = dde.icbc.DirichletBC(
            geometry, lambda p: 1.0 * np.isclose(p[:, 1:], 1), lambda _, on: on, 0
        )
        still = dde.icbc.DirichletBC(geometry, lambda _: 0, lambda _, on: on, 1)
        data = dde.data.PDE(geometry, _pde(recipe), [lid, still], interior, edge)
        return data, [1, 1, 1, recipe.boundary_weight, recipe.boundary_weight]
    start = dde.icbc.IC(geometry, lambda p: initial(np, p[:, :1])[0], lambda _, on: on)
    periodic = dde.icbc.PeriodicBC(geometry, 0, lambda _, on: on)
    data = dde.data.TimePDE(
        geometry, _pde(recipe), [start, periodic], interior, edge // 4, edge // 2
    )
    return data, [1, recipe.initial_weight, recipe.boundary_weight]


def step_seconds(name: str, seconds: float = 2.0) -> float:
    """One Adam step with no correction and no resampling."""
    recipe = RECIPES[name]
    layout: dict[str, Any] = {
        key: getattr(recipe, key)
        for key in ("inputs", "features", "multiplier", "hidden", "branch", "activation")
    }
    layout["trunk"] = "branched" if recipe.branch else "concatenated"
    settings = NetworkSettings(normalize=False, **layout)
    network = build_network(settings, recipe.bounds, len(recipe.gammas))
    network.__dict__["regularizer"] = None
    # DeepXDE repeats a point for each of its conditions; the rows together make up the batch.
    interior = recipe.batch - (2 if recipe.initial else 3) * CONDITION_POINTS
    data, weights = _soft_problem(recipe, interior, CONDITION_POINTS)
    model = dde.Model(data, network)
    model.compile("adam", lr=recipe.rate, loss_weights=weights, verbose=0)
    batch = data.train_next_batch()
    return seconds_per_call(lambda: model.train_step(*batch), seconds)


def train_for(model: Any, seconds: float, loss_weights: Sequence[float] | None = None) -> None:
    """Adam, then L-BFGS, within `seconds` in all."""
    deadline = time.perf_counter() + seconds
    # Short rounds, as the timer is read only between them.
    dde.optimizers.LBFGS_options.update(maxiter=10**9, gtol=0, iter_per_step=25, fun_per_step=40)
    for optimizer, share in (("adam", _ADAM_SHARE), ("L-BFGS", 1.0)):
        timer = dde.callbacks.Timer(share * (deadline - time.perf_counter()) / 60)
        model.compile(optimizer, lr=1e-3, loss_weights=loss_weights, verbose=0)
        model.train(iterations=10**9, display_every=10**9, callbacks=[timer], verbose=0)


def best_effort(
    name: str, seconds: float, points: Sequence[Sequence[float]], seed: int = 0
) -> list[list[float]]:
    """The fields at `points` (x, then y or t) after `seconds` on "allen-cahn" or "cavity-400"."""
    dde.config.set_default_float("float64")  # in float32 L-BFGS stops early
    dde.config.set_random_seed(seed)
    recipe = RECIPES[name]
    if name == "allen-cahn":
        # The network, the points and the hard constraints of DeepXDE's own Allen-Cahn demo.
        data, weights = dde.data.TimePDE(_geometry(recipe), _pde(recipe), [], 8000, 400, 800), None
        network = dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal")

        def constrained(point: torch.Tensor, free: torch.Tensor) -> torch.Tensor:
            x, t = point[:, :1], point[:, 1:]
            return x**2 * torch.cos(math.pi * x) + t * (1 - x**2) * free

        network.apply_output_transform(constrained)
    else:
        # The sizes of its Kovasznay flow demo, whose walls are in the loss.
        data, weights = _soft_problem(recipe, 2601, 400)
        network = dde.nn.FNN([2, 50, 50, 50, 50, 3], "tanh", "Glorot normal")
    model = dde.Model(data, network)
    train_for(model, seconds, weights)
    return list(model.predict(np.array(points, dtype=np.float64)).tolist())


def run_script(
    name: str, seconds: float, points: Sequence[Sequence[float]]
) -> tuple[list[list[float]], float]:
    """The fields at `points` from one of `deepxde_scripts`, and the seconds that it took."""
    start = time.perf_counter()
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    script = importlib.import_module(f"benchmarks.peers.deepxde_scripts.{name}")
    train_for(script.model, seconds)
    return script.predict(np.array(points)).tolist(), time.perf_counter() - start
