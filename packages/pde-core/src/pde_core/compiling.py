"""Build a function of tensors ahead of time, and keep the result on disk.

The library that Inductor builds is named for a hash of the operations that the function runs.
A later run finds it without importing the compiler, and has no Python between its kernels.
"""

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
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

Function: TypeAlias = Callable[..., Sequence[Tensor]]

_ONEDNN_WIDTH = 48
_OPTIONS = {
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "cpp.enable_floating_point_contract_flag": "fast",
    "compile_threads": 1,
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
    inputs = tuple(example.detach().contiguous().clone() for example in examples)
    with _Fingerprint(inputs) as fingerprint:
        outputs = function(*inputs)
    fingerprint.record("outputs", outputs)
    library = cache_folder() / f"{fingerprint.digest.hexdigest()[:32]}.so"
    if not library.exists():
        _build(function, inputs, library)
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    return lambda *tensors: runner.run([tensor.contiguous() for tensor in tensors])


def _multiply_with_onednn(graph: fx.Graph) -> None:
    """MKL leaves AVX-512 unused on AMD processors, where oneDNN is twice as fast on wide layers."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
        left, right = node.args
        sizes = [*left.meta["val"].shape, *right.meta["val"].shape]
        if left.meta["val"].dtype == torch.float32 and min(sizes) >= _ONEDNN_WIDTH:
            with graph.inserting_before(node):
                weight = graph.call_function(torch.ops.aten.t.default, (right,))
            node.target = torch.ops.mkldnn._linear_pointwise.default
            node.args = (left, weight, None, "none", [], "")


class _Fingerprint(TorchDispatchMode):
    """A hash of the operations that run, how they are wired, and the constants that they use."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        processor = sorted(torch.cpu.get_capabilities().items())
        machine = (torch.__version__, processor, torch.get_num_threads(), _OPTIONS)
        self.digest = hashlib.sha256(repr(machine).encode())
        self._slots = WeakIdKeyDictionary()  # type: ignore[no-untyped-call]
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
                known = self._slots.get(leaf)
                leaf = (leaf.shape, leaf.dtype, leaf.tolist() if known is None else known)
            self.digest.update(f"{leaf!r},".encode())

    def _remember(self, results: Any) -> None:
        for leaf in tree_leaves(results):
            if isinstance(leaf, Tensor):
                self._slots[leaf] = next(self._count)


def _build(function: Function, inputs: tuple[Tensor, ...], library: Path) -> None:
    from torch._inductor import aot_compile
    from torch.fx.experimental.proxy_tensor import make_fx

    trace = make_fx(
        lambda *tensors: tuple(function(*tensors)),
        tracing_mode="fake",
        _allow_non_fake_inputs=True,
    )
    graph = trace(*inputs)
    graph.graph.eliminate_dead_code()
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        _multiply_with_onednn(graph.graph)
    graph.recompile()
    for node in graph.graph.nodes:
        node.meta.clear()  # Inductor traces again, and two sets of fake tensors cannot mix
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Inductor's notes on its own internals
        options = {**_OPTIONS, "aot_inductor.output_path": str(Path(scratch) / library.name)}
        with torch.no_grad():
            built = aot_compile(graph, inputs, options=options)
        Path(str(built)).replace(library)
