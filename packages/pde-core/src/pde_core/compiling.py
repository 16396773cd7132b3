"""Build a function of tensors ahead of time, and keep the result on disk.

A later run finds the library without importing the compiler, and has no Python between its
kernels. Whatever goes wrong, the function itself is there to use.
"""

import os
import platform
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from pde_core.runtime import library_cache
from pde_core.runtime.library_cache import cache_folder as cache_folder

Function: TypeAlias = Callable[..., Sequence[Tensor]]

TESTED_TORCH = ("2.11", "2.13", "2.16")
"""`runtime.inductor` uses private parts of torch, so it is imported on these versions alone."""

_CAUSE_CHARACTERS = 200
_failed: set[tuple[str, Path]] = set()
"""Compilers and caches that have failed in this process. Trying again would take many seconds."""


class NotCompiled(RuntimeWarning):
    """A compilation failed, and the function runs as it is."""


def obstacle() -> str | None:
    """Why nothing is compiled here, as a clause."""
    if platform.system() != "Linux":
        return "Only Linux has compiled steps"
    if shutil.which(_compiler()) is None:
        return "There is no C++ compiler to use"
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_TORCH:
        return f"Compiled steps are tested with torch {', '.join(TESTED_TORCH)} only"
    return None


def available() -> bool:
    return obstacle() is None


def compiled(
    function: Function, *examples: Tensor, tiny: bool = False, shared: bool = False
) -> Function:
    """`function`, for CPU tensors with the shapes and dtypes of `examples`.

    It must be pure, and must not branch on values. It may call `torch.autograd.grad`. A tensor
    that it closes over is built in as a constant. If `shared`, a copy is passed in instead, so that
    one library serves any values of those. If `tiny`, its work fits on the stack.

    Where nothing is `available`, or the build fails, this is `function` itself. The first failure
    warns with `NotCompiled`.
    """
    if not available():
        return function
    inputs, tools = _copies(examples), (_compiler(), cache_folder())
    try:
        from pde_core.runtime import inductor, lifting

        general, packs = lifting.lifted(function, inputs) if shared else (function, [])
        every = (*inputs, *packs)
        key = inductor.fingerprint(general, every, tiny)
        if (library := library_cache.find(key)) is None:
            if tools in _failed:
                return function
            library = _built(key, lambda path: inductor.build(general, every, tiny, path))
        return inductor.load(library, inputs, packs, tiny)
    except Exception as error:
        if tools not in _failed:
            _failed.add(tools)
            said = f"Compiling failed, so steps run uncompiled and slower. {_cause(error)}"
            warnings.warn(said, NotCompiled, stacklevel=2)
        return function


def is_built(function: Function, *examples: Tensor) -> bool:
    """Whether `compiled` would find its library in the cache."""
    if not available():
        return False
    from pde_core.runtime import inductor

    return library_cache.find(inductor.fingerprint(function, _copies(examples), False)) is not None


def _compiler() -> str:
    return os.environ.get("CXX", "g++")


def _copies(examples: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(example.detach().contiguous().clone() for example in examples)


def _built(key: str, build: Callable[[Path], Path]) -> Path:
    library_cache.require_writable()
    with tempfile.TemporaryDirectory(prefix="corrix-build-") as scratch:
        try:
            library = build(Path(scratch))
        except Exception as error:
            if not any(map(_was_killed, _chain(error))):
                raise
            # Ctrl-C reaches the compiler too. A caller that is about to save its state must not
            # first take a step that rounds differently.
            library = build(Path(scratch))
        return library_cache.keep(key, library.read_bytes())


def _was_killed(error: BaseException) -> bool:
    return isinstance(error, subprocess.CalledProcessError) and error.returncode < 0


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _cause(error: Exception) -> str:
    """The compiler's or linker's first complaint, or else the first line of the error."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    for cause in _chain(error):
        if isinstance(cause, subprocess.CalledProcessError) and cause.output:
            lines = os.fsdecode(cause.output).strip().splitlines() or lines
    complaints = (line for line in lines if "error:" in line or ": cannot " in line)
    return next(complaints, lines[0])[:_CAUSE_CHARACTERS]
