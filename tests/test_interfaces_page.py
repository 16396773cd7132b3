"""The example of docs/interfaces.md gives what the page says."""

import math
import re
from pathlib import Path

import pytest

from pde_core import read_problem
from pde_core.verdict.judgement import judge
from pinn_solver import train


def test_the_wire_loses_what_it_makes():
    page = (Path(__file__).parents[1] / "docs/interfaces.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    problem = read_problem(text, {"training.effort": "0.5"})
    run = train(problem)
    verdict = judge(problem, run.solution(), run.assess())
    assert verdict.trusted
    assert verdict.quantities["step"] == pytest.approx(-0.5, rel=1e-4)
    assert verdict.quantities["loss"] == pytest.approx(2 * math.pi, rel=1e-4)
