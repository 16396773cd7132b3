"""The verdict as a user meets it: error bars, and advice that can be followed."""

import math
from pathlib import Path

import pytest
from problem_texts import LINE, SQUARE, TIME, text

FIN = text("u", ["u_xx = 4*u"], LINE, 'x_min = "u = 1"\nx_max = "u_n = 0"')


def test_a_run_prints_each_quantity_with_a_bar_that_covers_its_error(corrix, summary):
    Path("fin.toml").write_text(FIN + '[quantities]\ntip = { value = "u", at = [1] }')
    assert " ± " in corrix("simulate", "fin.toml", "--out=run").err
    found = summary("run")
    miss = abs(found["quantities"]["tip"] - 1 / math.cosh(2))
    assert found["verdict"] == "trusted" and miss < found["quantity_errors"]["tip"] < 3 * miss
    assert Path("run/errors.png").exists()


def test_eval_estimates_the_error_of_each_value(corrix):
    Path("fin.toml").write_text(FIN)
    Path("points.csv").write_text("x\n0.3\n")
    corrix("simulate", "fin.toml", "--out=run")
    header, row = corrix("eval", "run", "--points=points.csv", "--expr=u_x", "--errors").out.split()
    assert header == "x,u,u_x,error(u),error(u_x)"
    _, value, slope, *bars = map(float, row.split(","))
    misses = value - math.cosh(1.4) / math.cosh(2), slope + 2 * math.sinh(1.4) / math.cosh(2)
    for miss, bar in zip(misses, bars):
        assert abs(miss) < 3 * bar < 1e-2


@pytest.mark.parametrize(("conductivity", "sent"), [("1", True), ("where(x < t, 1, 2)", False)])
def test_a_refusal_names_solve_only_if_that_takes_the_file(corrix, conductivity, sent):
    hole = 'region = "box - hole"\n[shapes]\nhole = { center = [0.5, 0.5], radius = 0.2 }'
    conditions = 'initial = "u = 0"\nboundary = "u = t"'
    equation = f"u_t = div({conductivity}*grad(u))"
    Path("hole.toml").write_text(text("u", [equation], SQUARE + TIME + hole, conditions))
    assert ("corrix solve" in corrix("simulate", "hole.toml", code=2).err) == sent
