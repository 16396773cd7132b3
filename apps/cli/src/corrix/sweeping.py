"""`--sweep`, from Python."""

import os
import time as clock
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from corrix.api import Location, Stated, as_overrides, earlier, load, request_for
from corrix.methods.registry import SIMULATE, SOLVE
from corrix.result import Result
from corrix.runs.sweep_table import columns, describe_sweep
from corrix.runs.sweeps import begin_sweep
from pde_core import ProblemError


@attrs.frozen(repr=False)
class Sweep:
    """The runs of a sweep. `sweep[i]` loads the result of row `i`."""

    folder: Path
    summary: dict[str, Any]
    """What `summary.json` holds."""

    @property
    def verdict(self) -> str:
        """The worst of the runs'."""
        return str(self.summary["verdict"])

    @property
    def table(self) -> dict[str, list[Any]]:
        """The columns of `sweep.csv`, as `pandas.DataFrame` takes them."""
        return columns(self.summary["runs"])

    def __len__(self) -> int:
        return len(self.summary["runs"])

    def __getitem__(self, row: int) -> Result:
        return load(self.folder / self.summary["runs"][row]["folder"])

    def __repr__(self) -> str:
        return "\n".join(describe_sweep(self.summary))


def sweep(
    problem: Stated,
    values: Mapping[str, Iterable[Any]],
    out: Location | None = None,
    *,
    method: Literal["solve", "simulate"] = "solve",
    overrides: Mapping[str, Any] | None = None,
    time: float | None = None,
    start: Location | Result | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **keys: Any,
) -> Sweep:
    """Run every combination of `values`, such as `{"Re": [100, 400]}`, side by side.

    The rest is as in `solve`, but the runs need a folder. One that fails raises nothing: it has
    its row like the others, and any verdict but `trusted` warns.
    """
    methods = {each.name: each for each in (SOLVE, SIMULATE)}
    if method not in methods:
        raise ProblemError(f"method: give 'solve' or 'simulate', not {method!r}")
    if not isinstance(out, str | os.PathLike | None):
        raise ProblemError("out: give a folder, which the runs of a sweep need")
    if time is not None and method != "solve":
        raise ProblemError("time: only 'solve' takes a budget")
    swept = {}
    for key, listed in values.items():
        if isinstance(listed, str) or not isinstance(listed, Iterable):
            raise ProblemError(f"values: give a list for {key!r}")
        swept[key] = [as_overrides({key: each}, {}).get(key, "None") for each in listed]
    request = attrs.evolve(
        request_for(methods[method], problem, keys, overrides, {}),
        out=Path(out) if out else None,
        seconds=time,
        overwrite=overwrite,
        start=earlier(start),
        quiet=quiet,
    )
    folder, summary = begin_sweep(request, swept, clock.monotonic())
    if summary["verdict"] != "trusted":
        warnings.warn(f"Not every run is trusted. {' '.join(summary['reasons'])}", stacklevel=2)
    return Sweep(folder.path, summary)
