"""Record a function of tensors as a CUDA graph, which launches all its kernels in one call."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
        recording = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        with _no_collection(), recording:
            outputs = function(*inputs)

    @torch.no_grad()
    def run(*tensors: Tensor) -> Sequence[Tensor]:
        for recorded, tensor in zip(inputs, tensors, strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them

    return run


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an earlier graph frees memory on the device, which aborts a recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
