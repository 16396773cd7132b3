"""`corrix simulate`: a classical solver, with its frames in the run folder."""

from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from io_archive import ArchiveFormat, FormatError
from pde_core import Problem, ProblemError
from pde_core.runtime.settings import as_table
from pde_solvers.simulation.run import Simulation
from pde_solvers.stepping import Unfit

FRAME = ArchiveFormat("frame")


@attrs.frozen
class FrameFolder(MutableMapping[str, Tensor]):
    """One archive for each state."""

    folder: Path

    def __getitem__(self, name: str) -> Tensor:
        try:
            state: Tensor = FRAME.load(self._path(name))["state"]
        except FileNotFoundError:
            raise KeyError(name) from None
        except FormatError as error:
            raise ProblemError(str(error)) from None
        return state

    def __setitem__(self, name: str, state: Tensor) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        FRAME.save(self._path(name), {"state": state})

    def __delitem__(self, name: str) -> None:
        self._path(name).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.frame"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.frame"


def frames_in(folder: Path | None) -> MutableMapping[str, Tensor]:
    return {} if folder is None else FrameFolder(folder)


def expand(problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
    return {"simulate": as_table(start(problem, None).filled_settings)}


def start(problem: Problem, folder: Path | None) -> Simulation:
    try:
        return Simulation(problem, frames_in(folder))
    except Unfit as reason:
        from corrix.methods import solve  # slow to import, and only a refusal needs it

        try:
            solve.expand(problem, None)
        except ProblemError:
            raise reason from None
        raise Unfit(f"{reason} Use `corrix solve` for it.") from None
