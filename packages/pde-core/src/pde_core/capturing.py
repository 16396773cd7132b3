"""Record a function of tensors as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pde_core.compiling import Function

_WARM_UP = 3


def captured(function: Function, *examples: Tensor) -> Function:
    """`function`, for CUDA tensors with the shapes and dtypes of `examples`.

    It must be pure, must not read a value on the host, and must not copy a tensor from there. It
    may call `torch.autograd.grad`.
    """
    inputs = [example.detach().clone() for example in examples]
    with torch.cuda.device(inputs[0].device):
        # Libraries make their plans and workspaces on first use, which a graph cannot record.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP):
                function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = function(*inputs)

    @torch.no_grad()
    def run(*tensors: Tensor) -> Sequence[Tensor]:
        torch._foreach_copy_(inputs, list(tensors))
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them

    return run
