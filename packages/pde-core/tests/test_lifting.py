"""A lifted function is the same function, and one trace of it serves any constants."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pde_core import compiling

pytestmark = pytest.mark.skipif(not compiling.available(), reason="nothing is compiled here")
numbers = st.floats(-3, 0.9)  # autograd leaves a factor of 1 out


def with_gradient(matrix, factor):
    order = torch.tensor([2, 0, 1])

    def function(x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            y = torch.add(x @ matrix.T, x.tanh()[order], alpha=factor).exp() * factor + matrix[0]
            return [y, *torch.autograd.grad(y.square().sum(), x)]

    return function


@given(numbers, numbers, st.integers(0, 99))
def test_the_constants_of_one_function_turn_another_into_it(first, second, seed):
    from pde_core.runtime.inductor import fingerprint
    from pde_core.runtime.lifting import lifted

    values = torch.rand(7, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    one, other = (
        with_gradient(values[:3].clone(), first),
        with_gradient(values[3:6].clone(), second),
    )
    example = [torch.ones(3, dtype=torch.float64)]
    (general, own), (same, packs) = lifted(one, example), lifted(other, example)
    torch.testing.assert_close(general(values[6], *packs), other(values[6]))
    assert fingerprint(general, [*example, *own], False) == fingerprint(
        same, [*example, *packs], False
    )


def test_a_later_call_of_a_tiny_library_leaves_earlier_results_alone():
    factor, first, second = torch.arange(4.0), torch.ones(4), torch.zeros(4)
    library = compiling.compiled(lambda x: [x.exp() * factor], first, tiny=True, shared=True)
    (kept,), _ = library(first), library(second)
    torch.testing.assert_close(kept, first.exp() * factor)
