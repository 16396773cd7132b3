import deepxde as dde
import numpy as np
import torch


def pde(x: torch.Tensor, u: torch.Tensor) -> object:
    return dde.grad.hessian(u, x, i=1, j=1) - dde.grad.hessian(u, x, i=0, j=0)


def constrained(point: torch.Tensor, free: torch.Tensor) -> torch.Tensor:
    x, t = point[:, :1], point[:, 1:]
    start = torch.sin(np.pi * x) / 2 + t * np.pi * torch.sin(3 * np.pi * x)
    return start + t**2 * 4 * x * (1 - x) * free


geometry = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
network = dde.nn.FNN([2, 32, 32, 32, 1], "tanh", "Glorot normal")
network.apply_output_transform(constrained)
model = dde.Model(dde.data.TimePDE(geometry, pde, [], 1000, 80, 80), network)
predict = model.predict
