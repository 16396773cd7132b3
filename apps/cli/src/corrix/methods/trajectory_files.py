"""States and trajectories from a user's files: NumPy arrays, or ParaView series."""

import zipfile
from pathlib import Path

import attrs
import numpy as np
import torch
from torch import Tensor

import io_archive  # loads vtk only when a series is read
from inc_hybrid.hybrid.settings import MAX_BYTES
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.user_data import adopted, from_frames, on_the_grid
from pde_core import ProblemError


def read_trajectories(testbed: Testbed, source: Path | Tensor) -> Tensor:
    """`(starts, times, channels, *cells)` on the coarse grid."""
    if isinstance(source, Tensor) or source.suffix.lower() != ".pvd":
        return adopted(testbed, _array(source))
    frames = (attrs.astuple(frame, recurse=False) for frame in io_archive.read_series(source))
    return from_frames(testbed, frames)


def read_start(testbed: Testbed, source: Path | Tensor) -> Tensor:
    """`(1, channels, *cells)` on the coarse grid. Of a series it is the last frame."""
    if isinstance(source, Tensor) or source.suffix.lower() != ".pvd":
        state = _array(source)
        state = state[None] if state.ndim == len(testbed.cells) else state
        return adopted(testbed, state[None, None])[0]
    last = next(io_archive.read_series(source, backwards=True))
    return on_the_grid(testbed, last.axes, last.fields)


def _array(source: Path | Tensor) -> Tensor:
    """The one array in a `.npy` or `.npz` file."""
    if isinstance(source, Tensor):
        return source
    try:
        loaded = np.load(source, mmap_mode="r")
        if not isinstance(loaded, np.ndarray):
            with loaded:
                (entry,) = loaded.zip.infolist()
                if entry.file_size > 4 * MAX_BYTES:
                    raise ProblemError(f"the limit is {4 * MAX_BYTES >> 30} GB")
                loaded = loaded[entry.filename]
        return torch.from_numpy(np.asarray(loaded).astype(np.float64, casting="same_kind"))
    except ProblemError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise ProblemError(
            "give a .npy or .npz file that holds one real array, or a ParaView series (.pvd)"
        ) from None
