"""Scale-PINN in JAX: one jitted step of Adam on the corrected residual, with nested `jacfwd`."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from benchmarks.harness.timing import seconds_per_call
from benchmarks.peers.recipes import CONDITION_POINTS, RECIPES, Derivative, Recipe

Array = Any
Weights = dict[str, Any]
State = tuple[Weights, Weights, Any, Array]
"""The weights, the previous weights, Adam's state and the random key."""


def initial_weights(recipe: Recipe, key: Array) -> Weights:
    keys: Iterator[Array] = iter(jax.random.split(key, 32))
    fields = len(recipe.gammas)

    def matrix(inputs: int, outputs: int) -> Array:
        return jax.nn.initializers.he_uniform()(next(keys), (inputs, outputs))

    def layers(*widths: int) -> list[tuple[Array, Array]]:
        return [(matrix(*pair), jnp.zeros(pair[1])) for pair in itertools.pairwise(widths)]

    weights: Weights = {
        "sine": layers(len(recipe.inputs.split(";")), recipe.features)[0],
        "hidden": layers(recipe.features, *recipe.hidden),
    }
    if not recipe.branch:
        return {**weights, "output": matrix(sum(recipe.hidden), fields)}
    widths = recipe.hidden[-1], *recipe.branch
    return {
        **weights,
        "branches": [(layers(*widths), matrix(widths[-1], 1)) for _ in range(fields)],
    }


def network(recipe: Recipe, weights: Weights, *point: Array) -> Array:
    """The fields `(fields,)` at one point, given by its scalar coordinates."""

    def through(layers: Sequence[tuple[Array, Array]], values: Array) -> list[Array]:
        outputs = [values]
        for matrix, bias in layers:
            outputs.append(getattr(jax.nn, recipe.activation)(outputs[-1] @ matrix + bias))
        return outputs[1:]

    matrix, bias = weights["sine"]
    phases = jnp.stack(recipe.affine(*point)) @ matrix + bias
    hidden = through(weights["hidden"], jnp.sin(2 * math.pi * recipe.multiplier * phases))
    if not recipe.branch:
        return jnp.concatenate(hidden) @ weights["output"]
    branches = weights["branches"]
    return jnp.concatenate([through(layers, hidden[-1])[-1] @ last for layers, last in branches])


def derivatives(recipe: Recipe, weights: Weights, points: Array) -> Derivative:
    """Only the derivatives that are asked for get traced, and XLA merges what they share."""

    @functools.cache
    def derivative(axes: str) -> Any:
        function = functools.partial(network, recipe, weights)
        for axis in axes:
            function = jax.jacfwd(function, list(recipe.bounds).index(axis))
        return jax.vmap(function)(*points.T).T

    return derivative


def _correction(recipe: Recipe, derivative: Derivative) -> Array:
    laplacian = sum(jnp.asarray(derivative(2 * axis)) for axis in recipe.bounds if axis != "t")
    smoothing = jnp.array(recipe.gammas)[:, None] / recipe.tau_alpha
    return jnp.asarray(derivative("")) / recipe.tau - smoothing * laplacian


def _condition_loss(recipe: Recipe, weights: Weights, points: Array, key: Array) -> Array:
    """Move `points` onto the walls, or onto the initial time and the periodic sides."""
    fields = jax.vmap(lambda point: network(recipe, weights, *point))
    if recipe.initial is None:
        side = jax.random.randint(key, (len(points),), 0, 4)
        walls = points.at[jnp.arange(len(points)), side // 2].set((side % 2).astype(points.dtype))
        misfit = fields(walls)[:, :2].at[:, 0].add(-1.0 * (side == 3))
        return recipe.boundary_weight * jnp.square(misfit).sum(1).mean()
    space = list(recipe.bounds.values())[:-1]
    paired = points[: len(points) // (2 * len(space))]
    ends = [paired.at[:, axis].set(span[end]) for end in (0, 1) for axis, span in enumerate(space)]
    values = fields(jnp.concatenate([points.at[:, -1].set(0), *ends]))
    misfit = values[: len(points)].T - jnp.stack(recipe.initial(jnp, *points.T[:-1]))
    low, high = jnp.split(values[len(points) :], 2)
    start_loss, periodic_loss = jnp.square(misfit).sum(0), jnp.square(high - low).sum(1)
    return recipe.initial_weight * start_loss.mean() + recipe.boundary_weight * periodic_loss.mean()


def training(recipe: Recipe, seed: int = 0) -> tuple[Callable[[State], State], State]:
    """The jitted step, and the state to start from."""
    adam = optax.adam(optax.cosine_decay_schedule(recipe.rate, recipe.steps, 1e-10 / recipe.rate))
    low, high = jnp.array(list(recipe.bounds.values()), dtype=jnp.float32).T

    def loss(weights: Weights, previous: Weights, key: Array) -> Array:
        first, second = jax.random.split(key)
        points = jax.random.uniform(first, (recipe.batch, len(low)), minval=low, maxval=high)
        edge, interior = points[:CONDITION_POINTS], points[CONDITION_POINTS:]
        current, earlier = (derivatives(recipe, w, interior) for w in (weights, previous))
        corrected = jnp.stack(recipe.residuals(current))
        corrected += _correction(recipe, current) - _correction(recipe, earlier)
        return jnp.square(corrected).mean(1).sum() + _condition_loss(recipe, weights, edge, second)

    def step(state: State) -> State:
        weights, previous, moments, key = state
        key, fresh = jax.random.split(key)
        updates, moments = adam.update(jax.grad(loss)(weights, previous, fresh), moments)
        return optax.apply_updates(weights, updates), weights, moments, key

    key, fresh = jax.random.split(jax.random.key(seed))
    weights = initial_weights(recipe, fresh)
    start = weights, jax.tree.map(jnp.copy, weights), adam.init(weights), key
    return jax.jit(step, donate_argnums=0), start


def step_seconds(name: str, seconds: float = 2.0) -> float:
    step, state = training(RECIPES[name])

    def advance() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state))

    return seconds_per_call(advance, seconds)
