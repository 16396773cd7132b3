"""What the app adds to the trainer: bundled recipes, and the state of the compiler's cache."""

import math

import pytest
from problem_texts import HEAT

from corrix.bundled import example, examples
from corrix.methods import solve as solving
from pde_core import compiling
from pde_core.problem import read_problem


@pytest.mark.parametrize("name", [name for name in examples() if "recipes.paper" in example(name)])
def test_the_papers_recipe_stays_selectable(name):
    problem = read_problem(example(name), {"training.recipe": "paper", "training.compile": "false"})
    run = solving.start(problem, None)
    assert (run.plan.training.optimizer, run.plan.singular.inputs) == ("adam", ())
    assert len(run.stage.weights) > 12_000
    assert math.isfinite(run.step()["loss"])


def test_a_short_timed_run_compiles_only_if_the_cache_has_its_step(monkeypatch):
    problem = read_problem(HEAT, {"training.optimizer": "adam"})
    for built in (False, True):
        monkeypatch.setattr(compiling, "is_built", lambda *_, built=built: built)
        assert solving.expand(problem, 10)["training"]["compile"] == built
