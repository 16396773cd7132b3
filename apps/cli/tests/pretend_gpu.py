"""A stand-in for a CUDA device, with real numbers and CUDA's rules on what may be mixed.

Its tensors hold their values on the CPU, and call their device "meta", which every build of torch
has. It shows where a tensor is on the wrong device, and nothing of CUDA's own kernels.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU, META = torch.device("cpu"), torch.device("meta")
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_FROM_DATA = {torch.tensor, torch.as_tensor, Tensor.new_tensor}


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta, is_cuda = False, True

    def __new__(cls, held):
        held = held.resolve_conj().resolve_neg()
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=META)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, specification):
        return format(self.held, specification)

    def __deepcopy__(self, _):
        return self.detach().clone().requires_grad_(self.requires_grad)

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        return self.held.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("a tensor on the device cannot become a NumPy array")
        return self.held.detach().numpy().copy()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


def _dispatch(op, args, kwargs):
    target = kwargs.get("device")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if not there and target != META:
        return op(*args, **kwargs)
    if there and op is not aten.copy_.default:
        _refuse_mixing(op, args, tensors)
    held, options = tree_map_only(OnDevice, lambda tensor: tensor.held, (args, kwargs))
    if target is not None:
        assert options.get("generator") is None, f"{op} draws on the device with a CPU generator"
        options["device"] = CPU
    result = op(*held, **options)
    if target == CPU or (op is aten.copy_.default and not isinstance(args[0], OnDevice)):
        return result
    return return_and_correct_aliasing(op, args, kwargs, tree_map_only(Tensor, OnDevice, result))


def _refuse_mixing(op, args, tensors):
    """Single numbers may come from the host, and so may the indices into a tensor on the device."""
    if op.overloadpacket in _INDEXING:
        tensors = [tensor for tensor in tensors if not any(tensor is index for index in args[1])]
    written = args[:1] if op._schema.is_mutable and isinstance(args[0], Tensor) else ()
    hosted = [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]
    if any(tensor.ndim or any(tensor is each for each in written) for tensor in hosted):
        raise RuntimeError(f"{op} expected all tensors to be on the same device")


class _Creating(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return _dispatch(op, args, kwargs) if kwargs.get("device") == META else op(*args, **kwargs)


class _Renaming(TorchFunctionMode):
    """Reads "cuda" as "meta". Data are moved there, since torch would make the tensor empty."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: _renamed(value) for key, value in (kwargs or {}).items()}
        if function is torch.device:
            return function(*args, **kwargs)
        args = [*map(_renamed, args)]
        if function in _FROM_DATA:
            own = args[0].device if isinstance(args[0], Tensor) else CPU
            if (target := kwargs.get("device") or own) == META:
                return function(*args, **kwargs | {"device": CPU}).to(target)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[0], OnDevice):
            args[1] = tuple(map(_index, args[1])) if type(args[1]) is tuple else _index(args[1])
        return function(*args, **kwargs)


def _renamed(value):
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return META if is_cuda else value


def _index(index):
    if isinstance(index, int | slice | Tensor) or index is None or index is ...:
        return index
    return torch.as_tensor(index) if torch.as_tensor(index).numel() else torch.zeros(0).long()


@contextlib.contextmanager
def pretend_gpu():
    """A mock that counts the calls to `torch.cuda`, and to `captured`, which records nothing."""
    calls = mock.Mock()
    calls.device_count.return_value = 1
    calls.mem_get_info.return_value = (1 << 36, 1 << 36)
    calls.captured.side_effect = lambda function, *_: function
    names = ("device_count", "mem_get_info", "synchronize")
    with (
        mock.patch.multiple(torch.cuda, **{name: getattr(calls, name) for name in names}),
        mock.patch("pde_solvers.wrapping.captured", calls.captured),
        mock.patch("pinn_solver.deep.descent.captured", calls.captured),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        _Renaming(),
        _Creating(),
    ):
        yield calls
