"""Turn what a function closes over into inputs, so that one library serves any such numbers.

Like `runtime.inductor`, it uses a private part of torch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Function = Callable[..., Sequence[Tensor]]
Supply = Callable[[Tensor | float, torch.dtype], Tensor]
"""Gives what stands for a constant."""

_aten = torch.ops.aten
_ARITHMETIC = (_aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor)
"""Their Python floats are lifted too. Any other is part of the function."""
_IN_GRADIENTS = {_aten.mul.Scalar: _aten.mul.Tensor, _aten.div.Scalar: _aten.div.Tensor}
"""Autograd's forms of those."""
_ALIGNMENT = 16
"""In numbers: each constant begins a vector."""


def lifted(function: Function, inputs: Sequence[Tensor]) -> tuple[Function, list[Tensor]]:
    """`general` and `packs`, such that `general(*inputs, *packs)` is `function(*inputs)`.

    There is one pack for each dtype, as every tensor adds to the cost of a call.
    """
    function(*inputs)  # it may fill caches, and would then differ from one call to the next
    constants: list[Tensor] = []

    def collect(constant: Tensor | float, dtype: torch.dtype) -> Tensor:
        tensor = torch.as_tensor(constant, dtype=dtype)
        constants.append(tensor.detach().clone(memory_format=torch.contiguous_format))
        return constants[-1]

    with _Replacing(inputs, collect):
        function(*inputs)
    pieces: dict[torch.dtype, list[Tensor]] = {}
    places = []
    for constant in constants:
        own = pieces.setdefault(constant.dtype, [])
        start = sum(map(len, own))
        places.append(([*pieces].index(constant.dtype), start, constant.shape))
        own += [constant.flatten(), constant.new_zeros(-constant.numel() % _ALIGNMENT)]
    count = len(inputs)

    def general(*tensors: Tensor) -> Sequence[Tensor]:
        packs = tensors[count:]
        views = (packs[n].narrow(0, at, shape.numel()).view(shape) for n, at, shape in places)
        with _Replacing(tensors, lambda *_: next(views)):
            return function(*tensors[:count])

    return general, [torch.cat(own) for own in pieces.values()]


class _Replacing(TorchDispatchMode):
    """Each tensor that does not stem from `inputs` is replaced, once, by what `supply` gives."""

    def __init__(self, inputs: Sequence[Tensor], supply: Supply) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._supply = supply
        self._known = set(map(_storage, inputs))
        self._replaced: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes longer than all the rest

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "prim":
            return op(*args, **kwargs or {})
        args, kwargs = tree_map_only(Tensor, self._own, (args, dict(kwargs or {})))
        if op is _aten.lift_fresh.default:
            return args[0]
        op = _IN_GRADIENTS.get(op, op)
        if op in _ARITHMETIC and isinstance(args[0], Tensor) and args[0].is_floating_point():
            first, second = args[0], self._number(args[1], args[0])
            if isinstance(kwargs.get("alpha"), float):
                second = second * self._number(kwargs.pop("alpha"), first)
            args = first, second
        result = op(*args, **kwargs)
        self._known.update(_storage(each) for each in tree_leaves(result) if torch.is_tensor(each))
        return result

    def _own(self, tensor: Tensor) -> Tensor:
        if _storage(tensor) in self._known:
            return tensor
        if id(tensor) not in self._replaced:
            self._replaced[id(tensor)] = tensor, self._supply(tensor, tensor.dtype)
            self._known.add(_storage(self._replaced[id(tensor)][1]))
        return self._replaced[id(tensor)][1]

    def _number(self, value: Any, like: Tensor) -> Any:
        return self._supply(value, like.dtype) if isinstance(value, float) else value


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
