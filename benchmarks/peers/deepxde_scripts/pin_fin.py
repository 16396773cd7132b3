import deepxde as dde
import numpy as np

# Scaled by hand: x by the length, T − 298.15 by 75.
k, h, diameter, length = 180, 100, 0.005, 0.1


def pde(x: object, u: np.ndarray) -> object:
    return dde.grad.hessian(u, x) - 4 * h * length**2 / (k * diameter) * u


def predict(points: np.ndarray) -> object:
    return 298.15 + 75 * model.predict(points / length)


geometry = dde.geometry.Interval(0, 1)
tip = dde.icbc.RobinBC(geometry, lambda x, u: -h * length / k * u, lambda x, on: on and x[0] > 0.5)
network = dde.nn.FNN([1, 20, 20, 20, 1], "tanh", "Glorot normal")
network.apply_output_transform(lambda x, free: 1 + x * free)
model = dde.Model(dde.data.PDE(geometry, pde, [tip], 64, 2), network)
