"""Is this the only answer? Modes that the equations leave free, or that grow."""

import numpy as np
import torch
from torch import Tensor

from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.rows.model import Model

_FREE, _SOFT, _SOFTENING = 2e-6, 3e-4, 10
"""A mode is free if its residual is under the first, or under the second and falls by the third
with two more degrees. A drum that is 0.01% off resonance has 7e-5."""

_KRYLOV, _MARGIN = 12, 1.25
"""Arnoldi's steps, and their shift over the fastest local growth."""

_POINTS = 12
"""About so many points of each box show its local growth."""

_RESOLVED = 0.3
"""A mode counts if what it leaves of its equation is under this share of its growth."""


def _noise(model: Model) -> Tensor:
    """A rise in every field, and enough disorder to hold some of any smooth mode."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.zeros(model.shape, dtype=torch.float64)
    weights[..., :3] = (
        torch.randn(*model.shape[:2], 3, generator=generator, dtype=torch.float64) / 10
    )
    weights[..., 0] += 1
    return (weights.to(model.device) * model.units[:, None]).flatten(1)


def _softness(model: Model) -> float:
    """The least residual that a change of size 1 can have, by inverse iteration."""
    mode, jacobian = _noise(model), model.jacobian
    assert jacobian
    for _ in range(3):
        with torch.enable_grad():
            pull = torch.autograd.grad(model.samples(mode.requires_grad_()).square().sum(), mode)[0]
        mode = jacobian.inverse(pull)
        mode = mode / model.distance(mode)
    return float(jacobian.image(mode).norm())


def has_free_mode(fine: Fit, coarse: Fit | None = None) -> bool:
    """The residual of a free mode is only the network's error, and so falls with the degree."""
    least = max(_FREE, min(_softness(coarse.model) / _SOFTENING, _SOFT)) if coarse else _FREE
    return not _softness(fine.model) > least


def growing_mode(fitted: Fit) -> tuple[float, Tensor] | None:
    """The rate and the weights of the real mode that grows fastest in pseudo-time, if any does.

    With J φ = −λ M φ, the leading modes of (J + σ M)⁺ M have the values 1 / (σ − λ).
    """
    model = fitted.model
    shift = 0.0 if model.system.pressure is not None else _MARGIN * local_growth(fitted)
    jacobian = model.linearise(fitted.weights, shift)
    basis, samples, reduced = [_noise(model)], list[Tensor](), np.zeros((_KRYLOV + 1, _KRYLOV))
    for step in range(_KRYLOV + 1):
        vector = jacobian.solve(-model.memory(basis.pop() if step == 0 else basis[-1]))[0]
        sample = model.samples(vector)
        for row, (earlier, its_sample) in enumerate(zip(basis, samples, strict=True)):
            reduced[row, step - 1] = share = float(its_sample @ sample)
            vector, sample = vector - share * earlier, sample - share * its_sample
        if not (size := float(sample.norm())) > 1e-10 * abs(reduced).max():
            break
        if step:
            reduced[step, step - 1] = size
        basis, samples = [*basis, vector / size], [*samples, sample / size]
    count = min(len(basis), _KRYLOV)
    values, vectors = np.linalg.eig(reduced[:count, :count])
    modes = [
        (shift - 1 / v.real, mix.real) for v, mix in zip(values, vectors.T) if v and not v.imag
    ]
    for rate, mix in sorted(modes, key=lambda mode: -mode[0]):
        mode = torch.stack(basis[:count], -1) @ basis[0].new_tensor(mix.tolist())
        memory = model.memory(mode)
        left = jacobian.image(mode) + (rate - shift) * memory
        if left.norm() < _RESOLVED * rate * memory.norm():
            return rate, mode
    return None


def local_growth(fitted: Fit) -> float:
    """The fastest growth of the reactions alone, in time or pseudo-time. Diffusion slows it."""
    model, relations, fastest = fitted.model, fitted.model.system.equations, 0.0
    order = max(symbol.axes.count("t") for symbol in relations.symbols)
    if all(symbol.axes for symbol in relations.symbols):
        return fastest
    plain, corrected = (model.reader(fitted.weights, lambda r: r.slopes, rate) for rate in (0, 1))
    for sampled in model.inside:
        step = 1 + sampled.weights.shape[1] // _POINTS
        slopes = plain(sampled)[..., ::step].nan_to_num(0, 0, 0)
        inertias = slopes if order else corrected(sampled)[..., ::step].nan_to_num(0, 0, 0) - slopes
        reaction, mass = slopes.new_zeros(2, *slopes[:, 0].shape, relations.count, model.shape[1])
        for term, (row, symbol) in enumerate(relations.terms):
            if not symbol.axes:
                reaction[..., row, relations.columns[symbol]] = -slopes[:, term]
            if symbol.axes == "t" * order:
                mass[..., row, relations.columns[symbol]] = inertias[:, term]
        rates = torch.linalg.eigvals(torch.linalg.pinv(mass) @ reaction) ** (1 / max(order, 1))
        fastest = max(fastest, float(rates.real.max()))
    return fastest
