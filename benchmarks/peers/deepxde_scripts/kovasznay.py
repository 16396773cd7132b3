import deepxde as dde
import numpy as np
import torch

reynolds = 20
decay = reynolds / 2 - np.sqrt(reynolds**2 / 4 + 4 * np.pi**2)


def pde(x: torch.Tensor, f: torch.Tensor) -> object:
    u, v = f[:, :1], f[:, 1:2]
    (u_x, u_y), (v_x, v_y), (p_x, p_y) = (
        [dde.grad.jacobian(f, x, i, j) for j in (0, 1)] for i in (0, 1, 2)
    )
    lap_u, lap_v = (sum(dde.grad.hessian(f, x, c, i, i) for i in (0, 1)) for c in (0, 1))
    return [
        u * u_x + v * u_y + p_x - lap_u / reynolds,
        u * v_x + v * v_y + p_y - lap_v / reynolds,
        u_x + v_y,
    ]


def wall_u(x: np.ndarray) -> object:
    return 1 - np.exp(decay * x[:, :1]) * np.cos(2 * np.pi * x[:, 1:])


def wall_v(x: np.ndarray) -> object:
    return decay / (2 * np.pi) * np.exp(decay * x[:, :1]) * np.sin(2 * np.pi * x[:, 1:])


geometry = dde.geometry.Rectangle([-0.5, -0.5], [1, 1.5])
conditions = [
    dde.icbc.DirichletBC(geometry, wall_u, lambda _, on: on, component=0),
    dde.icbc.DirichletBC(geometry, wall_v, lambda _, on: on, component=1),
]
network = dde.nn.FNN([2, 50, 50, 50, 50, 3], "tanh", "Glorot normal")
model = dde.Model(dde.data.PDE(geometry, pde, conditions, 1200, 240), network)
predict = model.predict
