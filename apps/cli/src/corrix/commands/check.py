"""`corrix check`: everything that would stop a run before its first step."""

from collections.abc import Mapping
from typing import Any

import attrs
import tomli_w

from corrix.methods.registry import HYBRID, SIMULATE, SOLVE, Method
from corrix.report.notation import understood
from corrix.runs.launch import rehearse
from corrix.runs.sources import expanded, find_source
from pde_core import Problem, ProblemError, located


@attrs.frozen
class Checked:
    problem: Problem
    expanded: str
    """The file with the defaults of every method that takes it."""
    lines: list[str]


def check(name: str, overrides: Mapping[str, str]) -> Checked:
    """A problem passes if some method takes it, and no method finds fault with its own settings."""
    source = find_source(name)
    with located(name):
        problem = source.read_anew(overrides)
        settings: dict[str, Any] = {}
        lines, refusals = [problem.title, *understood(problem)], []
        methods = [SOLVE, SIMULATE, HYBRID] if problem.settings["hybrid"] else [SOLVE, SIMULATE]
        for method in methods:
            try:
                tables, choices = _trial(method, problem)
            except ProblemError as refusal:
                if _settings_at_fault(method, problem):
                    raise
                refusals.append(f"{method.name}: {refusal}")
                lines.append(f"corrix {method.name} refuses it: {refusal}")
            else:
                settings |= tables
                lines += [f"corrix {method.name} takes it.", *(f"  {line}" for line in choices)]
        if len(refusals) == len(methods):
            raise ProblemError(f"no method takes it. {'; '.join(refusals)}")
    return Checked(problem, tomli_w.dumps(expanded(problem, settings)), lines)


def _trial(method: Method, problem: Problem) -> tuple[dict[str, Any], list[str]]:
    tables = method.expand(problem, None)
    return tables, rehearse(method, _with_settings(problem, tables))


def _settings_at_fault(method: Method, problem: Problem) -> bool:
    """Whether the method would take the problem if the file left it to its defaults."""
    if not any(problem.settings[table] for table in method.tables):
        return False
    try:
        _trial(method, _with_settings(problem, {table: {} for table in method.tables}))
    except ProblemError:
        return False
    return True


def _with_settings(problem: Problem, tables: Mapping[str, Any]) -> Problem:
    settings, document = {**problem.settings, **tables}, {**problem.document, **tables}
    return attrs.evolve(problem, settings=settings, document=document)
