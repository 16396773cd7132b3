"""Nested tensors and primitives as a JSON value plus one block of bytes, and back.

Decoding builds only the types listed here, so no file can make it run code.
"""

import math
from collections.abc import Mapping
from typing import Any

import attrs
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


@attrs.define
class Encoder:
    """Turns values into JSON values, and collects the bytes that they point to in `chunks`."""

    chunks: list[memoryview] = attrs.field(factory=list)
    size: int = 0

    def encode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case Mapping():
                return {"dict": [self.encode(list(pair)) for pair in value.items()]}
            case bytes():
                return {"bytes": self._append(memoryview(value))}
            case Tensor():
                return self._tensor(value)
        raise TypeError(f"an archive holds tensors and primitives, not {type(value).__name__}")

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if dtype not in DTYPES:
            raise TypeError(f"an archive holds no tensors of {dtype}")
        # BLAS rounds differently for a transposed matrix, so a bitwise resume needs the layout.
        order = sorted(range(tensor.ndim), key=lambda axis: -(tensor.stride()[axis] or math.inf))
        stored = torch.empty([tensor.shape[axis] for axis in order], dtype=tensor.dtype)
        stored.copy_(tensor.detach().permute(order))
        span = self._append(_octets(stored).data)
        return {"tensor": span, "dtype": dtype, "shape": list(stored.shape), "order": order}

    def _append(self, chunk: memoryview) -> list[int]:
        self.chunks.append(chunk)
        self.size += len(chunk)
        return [self.size - len(chunk), self.size]


def decode(node: Any, block: memoryview) -> Any:
    """Undo `Encoder.encode`, with `block` its chunks end to end. Tensors are on the CPU."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [decode(item, block) for item in node]
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, block))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, block))
        case {"bytes": [int(start), int(stop)]}:
            return bytes(block[start:stop])
        case {"tensor": [int(start), int(stop)], "dtype": dtype, "shape": shape, "order": order}:
            chunk = np.frombuffer(block[start:stop], np.uint8)
            if math.prod(map(float, shape)) * DTYPES[dtype].itemsize != len(chunk):
                raise ValueError("a tensor's shape does not match its bytes")
            stored = torch.empty(shape, dtype=DTYPES[dtype])
            _octets(stored)[:] = chunk
            return stored.permute([order.index(axis) for axis in range(stored.ndim)])
    raise ValueError("a value is of no known type")


def _octets(contiguous: Tensor) -> np.ndarray:
    return contiguous.view(-1).view(torch.uint8).numpy()
