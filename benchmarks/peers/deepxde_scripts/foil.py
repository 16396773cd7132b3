import deepxde as dde
import numpy as np

# Scaled by hand: x by the thickness, t by its end, T − 300 by 700.
thickness, end = 50e-6, 2e-4
fourier, biot = 200 / 4e6 * end / thickness**2, np.pi * 1e6 * thickness / 200


def pde(x: object, u: object) -> object:
    return dde.grad.jacobian(u, x, j=1) - fourier * dde.grad.hessian(u, x)


def predict(points: np.ndarray) -> object:
    return 300 + 700 * model.predict(points / [thickness, end])


geometry = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
conditions = [
    dde.icbc.IC(geometry, lambda x: np.cos(np.pi * x[:, :1] / 4), lambda _, on: on),
    dde.icbc.NeumannBC(geometry, lambda x: 0, lambda x, on: on and x[0] < 0.5),
    dde.icbc.RobinBC(geometry, lambda x, u: -biot * u, lambda x, on: on and x[0] > 0.5),
]
network = dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal")
model = dde.Model(dde.data.TimePDE(geometry, pde, conditions, 1000, 160, 80), network)
