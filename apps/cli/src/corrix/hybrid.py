"""`corrix hybrid train` and `run`, from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import torch

from corrix.api import Location, Out, Stated, as_overrides, carry_out, request_for, wanted_folder
from corrix.methods.registry import HYBRID
from corrix.result import Result
from corrix.runs.rollouts import rollout_request, trained_in
from pde_core import located
from pde_core.language.arrays import as_array


def train(
    problem: Stated = None,
    out: Out = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    time: float | None = None,
    data: Any = None,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool | None = None,
    **keys: Any,
) -> Result:
    """Train a corrector, in the manner of `corrix.solve`. The result is its roll-out.

    `data` is a file, an earlier training, an array `(starts, times, channels, *cells)`, or a list
    of these. Without it, the fine solver makes the data.
    """
    given: dict[str, Any] = {}
    sets = [] if data is None else data if isinstance(data, list | tuple) else [data]
    names = [_name(f"data {number}", each, given) for number, each in enumerate(sets, 1)]
    flags = {"seed": seed, "steps": steps, "data": names or None, "device": device}
    settings = {f"hybrid.{key}": value for key, value in flags.items()}
    method = attrs.evolve(HYBRID, keywords={"given": given})
    request = request_for(method, problem, keys, overrides, settings)
    request = attrs.evolve(request, seconds=time, overwrite=overwrite)
    return carry_out(request, wanted_folder(problem, out), quiet)


def run(
    trained: Location | Result,
    out: Out = None,
    *,
    start: Any = None,
    until: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool | None = None,
) -> Result:
    """Roll a corrector out, from the problem's start or from `start`.

    That is a file, an array `(channels, *cells)`, or an earlier roll-out. `overrides` may give
    values of `[parameters]`. It writes a folder only if `out` names one.
    """
    training = trained.computation if isinstance(trained, Result) else trained_in(Path(trained))[0]
    given: dict[str, Any] = {}
    flags = {
        "hybrid.trained": _name("corrector", trained, given),
        "hybrid.start": None if start is None else _name("start", start, given),
        "hybrid.device": device,
    }
    folder = Path(out) if out else None
    request = rollout_request(training, as_overrides(overrides, flags), until, folder)
    method = attrs.evolve(HYBRID, keywords={"given": given})
    return carry_out(attrs.evolve(request, method=method, overwrite=overwrite), out or False, quiet)


def _name(role: str, source: Any, given: dict[str, Any]) -> str:
    """The path of a file. Anything else joins `given`, under a name that stands in for a path."""
    if isinstance(source, str | os.PathLike):
        return str(Path(source).resolve())
    with located(role):
        value = source.computation if isinstance(source, Result) else torch.tensor(as_array(source))
    given[name := f"<{role} from Python>"] = value
    return name
