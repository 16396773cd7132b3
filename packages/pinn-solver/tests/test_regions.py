"""Corners and holes of a region, and the step that trains on them."""

import pytest
import torch
from training_cases import CAVITY, HEAT, SQUARE, error, finish, start, text

from pde_core.geometry import Stream
from pinn_solver.deep import descent
from pinn_solver.planning import refusals

OBSTACLE = CAVITY.replace(
    SQUARE, SQUARE + 'region = "box - rod"\n[shapes]\nrod = { x = [0.4, 0.5], y = [0.4, 0.5] }'
)


def test_a_re_entrant_corner_costs_no_accuracy():
    exact = "(x^2 + y^2)^(1/3)*cos(2*atan2(y - x, -x - y)/3)"
    domain = (
        'x = [-1, 1]\ny = [-1, 1]\nregion = "box - cut"\n[shapes]\ncut = { x = [0, 1], y = [0, 1] }'
    )
    run = start(
        text("u", ["lap(u) = 0"], domain, f'boundary = "u = {exact}"'),
        {"features": 12, "hidden": [12]},
        steps=30,
    )
    finish(run)
    assert error(run, exact) < 3e-4


def test_every_decade_of_distance_from_a_tiny_hole_gets_points():
    hole = 'region = "box - wire"\n[shapes]\nwire = { center = [0.4, 0.5], radius = 1e-4 }'
    run = start(text("u", ["lap(u) = 0"], SQUARE + hole, 'wire = "u = 1"\nboundary = "u = 0"'))
    points = run.stage.formulation.sampler.interior(1000, Stream(0))
    distances = (points - points.new_tensor([0.4, 0.5])).norm(dim=1)
    assert distances.min() > 1e-4
    assert distances.log10().histc(3, -4, -1).min() > len(points) / 20


@pytest.mark.parametrize("file", [CAVITY, HEAT, OBSTACLE], ids=["cavity", "heat", "obstacle"])
def test_the_training_step_could_be_a_cuda_graph(monkeypatch, rehearsed_capture, file):
    monkeypatch.setattr(refusals, "check_device", lambda *_: None)
    monkeypatch.setattr(descent, "captured", rehearsed_capture)
    run = start(file, optimizer="adam", device="meta")
    monkeypatch.setattr(type(run.stage), "lag", Stopping())
    with pytest.raises(StopIteration):
        run.step()
    assert rehearsed_capture.count == 1


class Stopping:
    """The update reads the loss on the host, outside the graph, and a meta tensor has none."""

    optimizer = torch.optim.SGD([torch.zeros(1)])

    def step(self, closure):
        assert closure().is_meta
        raise StopIteration
