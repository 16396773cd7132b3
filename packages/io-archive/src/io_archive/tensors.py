"""A tensor as bytes with a description, and back."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
        *(torch.complex64, torch.complex128),
    )
}


def stored(tensor: object) -> tuple[memoryview, dict[str, Any]]:
    """The bytes of `tensor`, and what `restored` needs besides."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"an archive holds tensors and primitives, not {type(tensor).__name__}")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        raise TypeError(f"an archive holds no tensors of {dtype}")
    # BLAS rounds differently for a transposed matrix, so a bitwise resume needs the layout.
    order = sorted(range(tensor.ndim), key=lambda axis: -(tensor.stride()[axis] or math.inf))
    copy = torch.empty([tensor.shape[axis] for axis in order], dtype=tensor.dtype)
    copy.copy_(tensor.detach().permute(order))
    return _octets(copy).data, {"dtype": dtype, "shape": list(copy.shape), "order": order}


def restored(chunk: memoryview, dtype: str, shape: list[int], order: list[int]) -> Tensor:
    if math.prod(map(float, shape)) * DTYPES[dtype].itemsize != len(chunk):
        raise ValueError("a tensor's shape does not match its bytes")
    tensor = torch.empty(shape, dtype=DTYPES[dtype])
    _octets(tensor)[:] = np.frombuffer(chunk, np.uint8)
    return tensor.permute([order.index(axis) for axis in range(tensor.ndim)])


def _octets(contiguous: Tensor) -> np.ndarray:
    return contiguous.view(-1).view(torch.uint8).numpy()
