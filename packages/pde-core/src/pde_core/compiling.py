"""Build a function of tensors ahead of time, and keep the result on disk.

The library that Inductor builds is named for a hash of the operations that the function runs.
A later run finds it without importing the compiler, and has no Python between its kernels.
"""

import functools
import hashlib
import itertools
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import platformdirs
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

Function: TypeAlias = Callable[..., Sequence[Tensor]]

_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512"
_OPTIONS = {
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "cpp.enable_floating_point_contract_flag": "fast",
    "compile_threads": 1,
    "pattern_matcher": False,  # it would fuse oneDNN's product into forms for constant weights
}


def available() -> bool:
    """Whether there is a C++ compiler, and a platform on which ahead-of-time builds are tested."""
    return platform.system() == "Linux" and shutil.which(os.environ.get("CXX", "g++")) is not None


def cache_folder() -> Path:
    return Path(os.environ.get("CORRIX_CACHE") or platformdirs.user_cache_dir("corrix"))


def compiled(function: Function, *examples: Tensor) -> Function:
    """`function`, for CPU tensors with the shapes and dtypes of `examples`.

    It must be pure, and must not branch on values. It may call `torch.autograd.grad`. A tensor
    that it closes over is built in as a constant.
    """
    inputs, library = _located(function, examples)
    if not library.exists():
        _build(function, inputs, library)
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    layout = [(tensor.shape, tensor.dtype) for tensor in inputs]

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        if [(tensor.shape, tensor.dtype) for tensor in tensors] != layout:
            raise ValueError(f"this function was compiled for tensors of {layout}")
        return runner.run([tensor.contiguous() for tensor in tensors])

    return run


def is_built(function: Function, *examples: Tensor) -> bool:
    """Whether `compiled` would find its library in the cache."""
    return _located(function, examples)[1].exists()


def _located(function: Function, examples: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Path]:
    inputs = tuple(example.detach().contiguous().clone() for example in examples)
    with _Fingerprint(inputs) as fingerprint:
        outputs = function(*inputs)
    fingerprint.record("outputs", outputs)
    return inputs, cache_folder() / f"{fingerprint.digest.hexdigest()[:32]}.so"


def _matrix_product(left: Tensor, right: Tensor) -> Any:
    """Thin products as sums, which fuse with their neighbours, and wide ones through oneDNN.

    MKL leaves AVX-512 unused on AMD processors, where oneDNN is twice as fast.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    if inner <= 4:
        return functools.reduce(torch.add, map(torch.outer, left.unbind(1), right.unbind(0)))
    if columns == 1:
        return (left * right.T).sum(1, keepdim=True)
    if rows == 1:
        return (left.T * right).sum(0, keepdim=True)
    # With many rows the operands are used as they lie; otherwise both must be transposed first.
    least = 1500 if rows >= inner else 4000
    _, long, short = sorted((rows, inner, columns), reverse=True)
    wide = short >= 32 and short * long >= least and max(rows, inner) >= 256
    if not (wide and left.dtype == torch.float32 and _HAS_ONEDNN):
        return NotImplemented
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class _Fingerprint(TorchDispatchMode):
    """A hash of the operations that run, how they are wired, and the constants that they use."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        processor = sorted(torch.cpu.get_capabilities().items())
        machine = (torch.__version__, processor, torch.get_num_threads(), _OPTIONS)
        self.digest = hashlib.sha256(repr(machine).encode())
        self.digest.update(Path(__file__).read_bytes())  # how a trace is built is written here
        self._slots = WeakIdKeyDictionary()
        self._count = itertools.count()
        self._remember(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes longer than all the rest

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.record(op, (args, kwargs))
        result = op(*args, **kwargs or {})
        self._remember(result)
        return result

    def record(self, op: object, arguments: Any) -> None:
        for leaf in tree_leaves((str(op), arguments)):
            if isinstance(leaf, Tensor):
                if leaf not in self._slots:
                    self.digest.update(leaf.numpy(force=True).tobytes())
                    self._remember(leaf)
                leaf = (leaf.shape, leaf.dtype, self._slots[leaf])
            self.digest.update(f"{leaf!r},".encode())

    def _remember(self, results: Any) -> None:
        for leaf in tree_leaves(results):
            if isinstance(leaf, Tensor):
                self._slots[leaf] = next(self._count)


def _build(function: Function, inputs: tuple[Tensor, ...], library: Path) -> None:
    from unittest import mock

    from torch._inductor import aot_compile, ir, lowering, mkldnn_ir
    from torch.fx.experimental.proxy_tensor import make_fx

    trace = make_fx(
        lambda *tensors: tuple(function(*tensors)),
        {torch.ops.aten.mm.default: _matrix_product},
        tracing_mode="fake",
        _allow_non_fake_inputs=True,
    )
    graph = trace(*inputs)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    for node in graph.graph.nodes:
        node.meta.clear()  # Inductor traces again, and two sets of fake tensors cannot mix
    # Inductor's own rule for oneDNN's product takes constant weights only.
    changing_weights: dict[Any, Any] = {}
    if _HAS_ONEDNN:
        changing_weights[torch.ops.mkldnn._linear_pointwise.default] = lambda *arguments: (
            ir.TensorBox.create(mkldnn_ir.LinearUnary.create(*arguments))
        )
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Inductor's notes on its own internals
        options = {**_OPTIONS, "aot_inductor.output_path": str(Path(scratch) / library.name)}
        with torch.no_grad(), mock.patch.dict(lowering.lowerings, changing_weights):
            built = aot_compile(graph, inputs, options=options)
        Path(str(built)).replace(library)
