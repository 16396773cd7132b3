"""Make a network start from given fields."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pde_core.derivatives import Pointwise
from pde_core.geometry import Stream
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.linearisation import MOST_WEIGHTS
from pinn_solver.loss.sampling import Sampler
from scale_correction import Flat, GaussNewton, Term

_STEPS, _CLOSE = 20, 1e-7  # a constant comes so close, and anything else is near enough by then


@torch.no_grad()
def fit(ansatz: Ansatz, fields: Pointwise, sampler: Sampler) -> None:
    flat, optimizer = Flat(ansatz), GaussNewton()

    def misfit(weights: Tensor, sample: Mapping[str, Tensor]) -> Tensor:
        return torch.sub(flat.at(weights)(sample["points"]), sample["values"]) / ansatz.sizes

    for step in range(_STEPS):
        points = sampler.interior(min(len(flat.vector), MOST_WEIGHTS) // 2, Stream(0, step))
        term = Term(misfit, {"points": points, "values": fields(points)})
        if optimizer.step(flat.vector, [term]) < _CLOSE**2:
            break
