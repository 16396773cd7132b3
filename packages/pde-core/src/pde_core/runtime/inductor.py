"""All that Corrix asks of torch's private parts: to name, build and load a native library.

`torch.compile` is the public way. docs/devices.md gives what it would cost.
"""

import functools
import hashlib
import itertools
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512"
_OPTIONS = {
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.precompile_headers": False,  # they take hundreds of megabytes, and are not kept
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.vec_isa_ok": True,  # trials take seconds, and a compiler that fails them fails the build
    "compile_threads": 1,
    # Inductor 2.13 may write over a slice of a `cat`, and then lend out both slice and whole.
    "inplace_buffers": False,
    "pattern_matcher": False,  # it would fuse oneDNN's product into forms for constant weights
}

_THIN = 4
"""Up to so many terms, a matrix product is quicker as a sum that fuses with its neighbours."""

# Where oneDNN's product starts to repay its set-up, as measured against MKL's on an AMD EPYC.
_LEAST_SIDE, _LEAST_POINTS = 32, 256
"""Of the three sizes of a product: the smallest, and the larger of the rows and the terms."""
_LEAST_WEIGHTS, _LEAST_WEIGHTS_TRANSPOSED = 1500, 4000
"""The two smaller sizes, multiplied. With few rows, both operands must be transposed first."""
_MANY_TERMS, _FEW_COLUMNS = 128, 8
"""With so many terms, as in a convolution, it pays from so few columns."""


def fingerprint(function: Callable[..., Any], inputs: Sequence[Tensor], tiny: bool) -> str:
    """Equal for two functions only if one library serves them both, on this machine."""
    with _Fingerprint(inputs, tiny) as found:
        outputs = function(*inputs)
    found.record("outputs", outputs)
    return str(found.digest.hexdigest())


def build(
    function: Callable[..., Any], inputs: tuple[Tensor, ...], tiny: bool, scratch: Path
) -> Path:
    """The library. It lies in `scratch`, as do Inductor's own files, which it never removes."""
    from unittest import mock

    options = _OPTIONS | {
        "aot_inductor.allow_stack_allocation": tiny,
        "aot_inductor.output_path": str(scratch / "library.so"),
    }
    with _inductor_files_in(scratch), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Inductor's notes on its own internals
        from torch._inductor import aot_compile, ir, lowering, mkldnn_ir

        # Inductor's own rule for oneDNN's product takes constant weights only.
        changing_weights: dict[Any, Any] = {}
        if _HAS_ONEDNN:
            changing_weights[torch.ops.mkldnn._linear_pointwise.default] = lambda *arguments: (
                ir.TensorBox.create(mkldnn_ir.LinearUnary.create(*arguments))
            )
        graph = _traced(function, inputs)
        with torch.no_grad(), mock.patch.dict(lowering.lowerings, changing_weights):
            return Path(str(aot_compile(graph, inputs, options=options)))


def load(
    library: Path, inputs: Sequence[Tensor], held: Sequence[Tensor], tiny: bool
) -> Callable[..., Sequence[Tensor]]:
    """It is run once on `inputs`, so that a library that cannot run fails here.

    `held` follow the inputs in every call.
    """
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    layout = [(tensor.shape, tensor.dtype) for tensor in inputs]

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        if [(tensor.shape, tensor.dtype) for tensor in tensors] != layout:
            raise ValueError(f"this function was compiled for tensors of {layout}")
        outputs = runner.run([*(tensor.contiguous() for tensor in tensors), *held])
        # What was on the stack comes back in a buffer that the next call overwrites.
        return [output.clone() for output in outputs] if tiny else outputs

    run(*inputs)
    return run


@contextmanager
def _inductor_files_in(folder: Path) -> Iterator[None]:
    name = "TORCHINDUCTOR_CACHE_DIR"
    before, os.environ[name] = os.environ.get(name), str(folder)
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _traced(function: Callable[..., Any], inputs: Sequence[Tensor]) -> torch.fx.GraphModule:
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
    return graph


def _matrix_product(left: Tensor, right: Tensor) -> Any:
    """Thin products as sums, which fuse with their neighbours, and wide ones through oneDNN.

    MKL leaves AVX-512 unused on AMD processors, where oneDNN is twice as fast.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    if inner <= _THIN:
        return functools.reduce(torch.add, map(torch.outer, left.unbind(1), right.unbind(0)))
    if columns == 1:
        return (left * right.T).sum(1, keepdim=True)
    if rows == 1:
        return (left.T * right).sum(0, keepdim=True)
    least = _LEAST_WEIGHTS if rows >= inner else _LEAST_WEIGHTS_TRANSPOSED
    _, long, short = sorted((rows, inner, columns), reverse=True)
    wide = short >= _LEAST_SIDE and short * long >= least and max(rows, inner) >= _LEAST_POINTS
    wide |= rows >= max(inner, _LEAST_POINTS) and inner >= _MANY_TERMS and columns >= _FEW_COLUMNS
    if not (wide and left.dtype == torch.float32 and _HAS_ONEDNN):
        return NotImplemented
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class _Fingerprint(TorchDispatchMode):
    """A hash of the operations that run, how they are wired, and the constants that they use."""

    def __init__(self, inputs: Sequence[Tensor], tiny: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        processor = sorted(torch.cpu.get_capabilities().items())
        machine = torch.__version__, platform.libc_ver(), processor, torch.get_num_threads(), tiny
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
