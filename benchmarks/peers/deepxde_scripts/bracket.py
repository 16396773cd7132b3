import deepxde as dde
import numpy as np
import torch

center = [0.25, 0.5]


def pde(x: torch.Tensor, u: torch.Tensor) -> object:
    d = (x - torch.tensor(center)).norm(dim=1, keepdim=True)
    return dde.grad.hessian(u, x, i=0, j=0) + dde.grad.hessian(u, x, i=1, j=1) - 0.1 / d**3


def outer(x: np.ndarray) -> object:
    return 0.1 / np.linalg.norm(x - center, axis=1, keepdims=True)


plate = dde.geometry.Polygon([[0, 0], [1, 0], [1, 0.5], [0.5, 0.5], [0.5, 1], [0, 1]])
hole = dde.geometry.Disk(center, 0.125)
geometry = plate - hole
conditions = [
    dde.icbc.NeumannBC(geometry, lambda x: 6.4, lambda x, on: on and hole.on_boundary(x)),
    dde.icbc.DirichletBC(geometry, outer, lambda x, on: on and not hole.on_boundary(x)),
]
network = dde.nn.FNN([2, 50, 50, 50, 50, 1], "tanh", "Glorot normal")
model = dde.Model(dde.data.PDE(geometry, pde, conditions, 1200, 240), network)
predict = model.predict
