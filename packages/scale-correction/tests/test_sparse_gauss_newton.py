import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.errors import Diverged
from scale_correction import CoupledJacobian, Rows, SparseJacobian, sparse_gauss_newton


def random_jacobian(side, size, width, seed):
    """On a square lattice of blocks, with a link between each two neighbours."""
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.arange(side**2).view(side, side)
    first = torch.cat([numbers[:-1].flatten(), numbers[:, :-1].flatten()])
    second = torch.cat([numbers[1:].flatten(), numbers[:, 1:].flatten()])

    def rows(blocks, count):
        shape = (len(blocks), count, size)
        return Rows(blocks, torch.randn(shape, generator=generator, dtype=torch.float64))

    positions = torch.cartesian_prod(*[torch.arange(side)] * 2).double()
    own = [rows(numbers.flatten(), size + 1), rows(numbers[0].repeat(2), 2)]
    return SparseJacobian(positions, own, (rows(first, width), rows(second, width)))


def dense(jacobian):
    blocks, size = len(jacobian.positions), jacobian.rows[0].slopes.shape[2]

    def matrix(part):
        owners = torch.nn.functional.one_hot(part.blocks, blocks).double()
        return torch.einsum("gb,grm->grbm", owners, part.slopes).reshape(-1, blocks * size)

    return torch.cat([*map(matrix, jacobian.rows), sum(map(matrix, jacobian.links))])


@given(st.integers(1, 7), st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
@settings(deadline=None, max_examples=25)
def test_a_step_is_that_of_dense_least_squares_and_the_factors_alone_give_it(
    side, size, width, seed
):
    jacobian = random_jacobian(side, size, width, seed)
    matrix = dense(jacobian)
    residual = torch.linspace(-1, 2, len(matrix), dtype=torch.float64).sin()
    expected = -torch.linalg.lstsq(matrix, residual).solution
    step, left = jacobian.solve(residual)
    assert torch.allclose(step.flatten(), expected, atol=1e-8)
    assert torch.allclose(left, residual + matrix @ expected, atol=1e-8)
    direct = jacobian.inverse(-(residual @ matrix).view_as(step))
    assert torch.allclose(direct, step, atol=1e-8)


@pytest.mark.parametrize(("side", "size", "width"), [(1, 3, 2), (5, 12, 3), (5, 3, 12)])
def test_many_right_hand_sides_at_once_give_the_steps_of_each(side, size, width):
    jacobian = random_jacobian(side, size, width, 0)
    matrix = dense(jacobian)
    residuals = (torch.arange(4.0).double()[:, None] * torch.arange(len(matrix))).sin()
    steps, left = jacobian.solve(residuals)
    expected = -torch.linalg.lstsq(matrix, residuals.T).solution.T
    assert torch.allclose(steps.flatten(1), expected, atol=1e-8)
    assert torch.allclose(left, residuals + expected @ matrix.T, atol=1e-8)


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 99))
@settings(deadline=None, max_examples=10)
def test_a_step_with_a_dense_part_is_that_of_dense_least_squares(side, rank, seed):
    sparse = random_jacobian(side, 5, 3, seed)
    matrix = torch.nn.functional.pad(dense(sparse), (0, 0, 0, 2))
    generator = torch.Generator().manual_seed(seed)
    left, right = (torch.randn(n, rank, generator=generator).double() for n in matrix.shape)
    part = left @ right.T
    jacobian = CoupledJacobian(
        *(sparse.positions, sparse.rows, sparse.links, sparse, torch.zeros(side**2, 5).double()),
        lambda step: part @ step.flatten(),
        lambda rows: (rows @ part).view(-1, 5),
    )
    matrix = matrix + part
    residual = matrix @ right[:, 0].sin()
    assert torch.allclose(jacobian.solve(residual)[0].flatten(), -right[:, 0].sin(), atol=1e-7)
    inverted = jacobian.inverse((residual @ matrix).view(-1, 5))
    assert torch.allclose(inverted.flatten(), right[:, 0].sin(), atol=1e-3)


def test_ten_times_the_blocks_in_a_plane_take_under_35_times_the_operations():
    small, large = (random_jacobian(side, 20, 8, 0).plan.operations for side in (19, 60))
    assert large / small < 35


def test_slopes_that_are_not_finite_are_a_divergence():
    jacobian = random_jacobian(2, 3, 2, 0)
    jacobian.rows[0].slopes[1, 0, 0] = math.nan
    with pytest.raises(Diverged):
        jacobian.solve(torch.ones(len(dense(jacobian)), dtype=torch.float64))


class Reaction:
    """One weight w with w' = −r(w), which must stay above `pole`."""

    def __init__(self, function, pole=-math.inf):
        self.function, self.pole = function, pole

    def linearise(self, weights, rate):
        slope = torch.func.grad(lambda w: self.function(w).sum())(weights) + rate
        none = Rows(torch.zeros(0, dtype=torch.long), slope[:0, None])
        return SparseJacobian(
            torch.zeros(1, 1), [Rows(torch.tensor([0]), slope[None])], (none, none)
        )

    def residual(self, weights):
        return self.function(weights).flatten() * (1 if weights > self.pole else math.nan)

    def memory(self, change):
        return change.flatten()

    def distance(self, change):
        return float(change.abs())


def from_value(model, start, rate, steps=60):
    return sparse_gauss_newton(model, torch.full((1, 1), start, dtype=torch.float64), rate, steps)


@given(st.floats(0.01, 100))
@settings(deadline=None, max_examples=10)
def test_one_corrected_step_is_one_of_backward_euler(tau):
    found = from_value(Reaction(lambda w: 4 * w), 1.0, 1 / tau, steps=1).weights
    assert found.item() == pytest.approx(1 / (1 + 4 * tau))


@given(st.floats(0.01, 0.4))
@settings(deadline=None, max_examples=10)
def test_the_correction_leads_to_the_stable_root_where_newton_finds_the_unstable(start):
    logistic = Reaction(lambda w: w * (w - 1))
    plain, corrected = (from_value(logistic, start, rate) for rate in (0.0, 2.0))
    assert plain.converged and corrected.converged
    assert (plain.weights.item(), corrected.weights.item()) == pytest.approx((0, 1), abs=1e-8)


def test_no_step_crosses_a_pole():
    uptake = Reaction(lambda w: w - 1 + 5 * w / (0.05 + w), pole=-0.05)
    root = (math.sqrt(4.05**2 + 0.2) - 4.05) / 2
    assert from_value(uptake, 1.0, 0.0).weights.item() == pytest.approx(root)
