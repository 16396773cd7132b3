import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from affine_fourier import BoxFeatures, BoxTree, Patchwork


@st.composite
def trees(draw, dimensions=None):
    count = dimensions or draw(st.integers(1, 3))
    generator = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    tree = BoxTree.over([-1.0] * count, 1.0 + np.arange(count))
    for _ in range(draw(st.integers(0, 4))):
        tree = tree.halved(generator.random(tree.low.shape) < 0.4, generator.uniform(0.3, 0.7))
    return tree


def random_network(tree, degree=4, **options):
    network = Patchwork(tree, 2, degree, **options)
    torch.nn.init.normal_(network.weight, generator=torch.Generator().manual_seed(0))
    return network


def random_points(tree, count=40):
    unit = np.random.default_rng(1).random((count, tree.lows.shape[1]))
    return torch.from_numpy(tree.lows[0] + unit * (tree.highs[0] - tree.lows[0]))


@given(trees())
@settings(deadline=None, max_examples=30)
def test_boxes_tile_the_root_and_each_point_is_given_to_the_box_that_holds_it(tree):
    assert (tree.high - tree.low).prod(1).sum() == pytest.approx(np.prod(tree.highs[0] + 1))
    points = random_points(tree)
    boxes = random_network(tree).boxes(points).numpy()
    assert ((tree.low[boxes] <= points.numpy()) & (points.numpy() <= tree.high[boxes])).all()


@given(trees())
@settings(deadline=None, max_examples=30)
def test_over_a_period_the_neighbours_cover_each_side_of_every_box_once(tree):
    widths = tree.high - tree.low
    for axis in range(widths.shape[1]):
        below, above = tree.neighbours(axis, periodic=True)
        shared = np.minimum(tree.high[below], tree.high[above])
        shared -= np.maximum(tree.low[below], tree.low[above])
        areas = np.delete(shared, axis, 1).prod(1)
        for side in (below, above):
            assert np.bincount(side, areas) == pytest.approx(np.delete(widths, axis, 1).prod(1))


@given(trees())
@settings(deadline=None, max_examples=20)
def test_merging_twins_again_and_again_leaves_the_root(tree):
    while len(tree) > 1:
        nodes, before = tree.twins()[0], len(tree)
        tree = tree.merged(nodes)
        assert len(tree) == before - len(nodes)
    assert tree.low.tolist() == [[-1.0] * tree.lows.shape[1]]


@given(trees(2), st.sampled_from([0.0, 1 / 16, 0.7]))
@settings(deadline=None, max_examples=10)
def test_derivatives_to_fourth_order_are_those_of_autograd(tree, frequency):
    network = random_network(tree, 5, frequency=frequency)
    points = random_points(tree).requires_grad_()
    values, orders = network(points)[:, 1], [0, 0]
    for axis in (0, 1, 0, 0):
        values = torch.autograd.grad(values.sum(), points, create_graph=True)[0][:, axis]
        orders[axis] += 1
        found = network.derivatives(points.detach(), [orders])[0, :, 1]
        assert (found - values).abs().max() <= 1e-9 * values.abs().max()


@pytest.mark.parametrize("frequency", [0.3, 1.0])
def test_the_features_span_the_sines_and_cosines_of_their_frequency(frequency):
    z = torch.linspace(-1, 1, 50, dtype=torch.float64)[:, None]
    multiples = torch.arange(7.0, dtype=torch.float64)
    sines = torch.sin(multiples * frequency * z + (multiples + 1) % 2 * math.pi / 2)
    features = BoxFeatures(1, 6, frequency)(z)
    assert (features @ torch.linalg.lstsq(features, sines).solution - sines).abs().max() < 1e-12


def test_a_point_on_the_side_of_an_empty_box_goes_to_the_box_across_it():
    tree = BoxTree.over([0, 0], [2, 2]).halved(np.ones((1, 2), bool))
    network = Patchwork(tree, 1, 2, filled=(tree.low > 0).any(1))
    network.weight.data[:, 0, 0] = torch.from_numpy(tree.low[network.filled] @ [1, 10])
    on_the_notch = torch.tensor([[1.0, 0.2], [0.2, 1.0]], dtype=torch.float64)
    assert network(on_the_notch)[:, 0].tolist() == [1, 10]
    assert network.derivatives(on_the_notch, [(0, 0)]).flatten().tolist() == [1, 10]


def test_stacked_trees_keep_their_boxes_in_order():
    tree = BoxTree.over([0, 0], [1, 1]).split([0], [0], [0.25])
    parts = [tree.spanning(1, *span) for span in itertools.pairwise([0, 1, 3, 4])]
    assert BoxTree.stacked(parts).high.tolist() == np.vstack([p.high for p in parts]).tolist()


def test_torch_export_takes_it_for_any_number_of_points():
    tree = BoxTree.over([0, 0], [2, 2]).halved(np.ones((1, 2), bool))
    network, points = random_network(tree, filled=(tree.low > 0).any(1)), random_points(tree)
    program = torch.export.export(
        network, (points[:5],), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    assert torch.allclose(program.module()(points), network(points), atol=1e-12)
