"""The ways to solve a problem. Each is a module with `expand` and `start`, loaded when needed."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import tomli_w

import pde_core
from corrix.runs.garbage import loading
from pde_core import ProblemError

if TYPE_CHECKING:  # they bring torch, which `corrix show` does without
    from pde_core import Problem, Run


@attrs.frozen
class Method:
    name: str
    module: str
    tables: tuple[str, ...]
    """Its tables in the problem file. The first has the key `device`."""
    keywords: Mapping[str, Any] = attrs.field(factory=dict, eq=False)
    """For the module's two functions: what Python gave in place of files."""
    reverses: bool = True
    """Whether it takes a problem with only `final` data, by running backwards in time."""

    def expand(self, problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
        """Its tables, checked and with every default filled in."""
        return dict(self._loaded().expand(self._handed(problem), seconds, **self.keywords))

    def start(self, problem: Problem, folder: Path | None) -> Run:
        """A run at step 0. `folder` is its own and need not exist; None keeps all in memory."""
        run: Run = self._loaded().start(self._handed(problem), folder, **self.keywords)
        return pde_core.ReversedRun(run) if self._reverses(problem) else run

    def on_device(self, device: str) -> dict[str, str]:
        return {f"{self.tables[0]}.device": device}

    def settings_text(self, problem_text: str) -> str:
        """The definitions of a problem file, and this method's tables."""
        document = tomllib.loads(problem_text)
        names = ("definitions", *self.tables)
        return tomli_w.dumps({name: document[name] for name in names if name in document}).rstrip()

    def _reverses(self, problem: Problem) -> bool:
        return self.reverses and pde_core.runs_backwards(problem)

    def _handed(self, problem: Problem) -> Problem:
        if not self.reverses and pde_core.Form.FINAL in problem.forms:
            raise ProblemError(f"`corrix {self.name}` marches forwards, and does not take `final`")
        problem = _without_answers(problem)
        return pde_core.reversed_in_time(problem) if self._reverses(problem) else problem

    def _loaded(self) -> Any:
        with loading():
            return import_module(self.module)


def _without_answers(problem: Problem) -> Problem:
    """`[exact]` is for reporting the error. It must steer neither a run nor its verdict."""
    if "exact" not in problem.document:
        return problem
    document = {key: value for key, value in problem.document.items() if key != "exact"}
    return attrs.evolve(problem, exact={}, document=document)


SOLVE = Method("solve", "corrix.methods.solve", ("training", "network", "correction"))
SIMULATE = Method("simulate", "corrix.methods.simulate", ("simulate",))
HYBRID = Method("hybrid", "corrix.methods.hybrid", ("hybrid",), reverses=False)
METHODS = {method.name: method for method in (SOLVE, SIMULATE, HYBRID)}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise ProblemError(f"there is no method {name!r}")
    return METHODS[name]
