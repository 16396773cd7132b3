import functools
import math

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.problem import Problem, read_problem
from pde_core.symbols import differentiate
from pde_core.verdict.quantities import measure

SQUARE = "x = [0, 1]\ny = [0, 1]"
PIERCED = f'{SQUARE}\nregion = "box - hole"\n[shapes]\nhole = {{center = [0.5, 0.5], radius = 0.2}}'


@attrs.frozen
class Exact:
    problem: Problem

    def partials(self, points, wanted):
        formulas = {
            s: functools.reduce(differentiate, s.axes, self.problem.exact["u"]) for s in wanted
        }
        return {s: evaluate(self.problem, [e], points)[:, 0] for s, e in formulas.items()}


def measured(domain, u, *quantities, conditions='boundary = "u = 0"', equation="lap(u) = 1"):
    lines = "\n".join(f"q{index} = {entry}" for index, entry in enumerate(quantities))
    problem = read_problem(
        f'fields = ["u"]\nequations = ["{equation}"]\n[domain]\n{domain}\n'
        f'[conditions]\n{conditions}\n[exact]\nu = "{u}"\n[quantities]\n{lines}'
    )
    return list(measure(problem, Exact(problem)).values())


@given(st.floats(0.1, 0.9))
def test_values_sections_and_extremes_on_a_box(a):
    found = measured(
        SQUARE,
        f"exp(y) - (x - {a})^2",
        f'{{ value = "u_y", at = [0, {a}] }}',
        f'{{ integral = "u", at = {{ x = {a} }} }}',
        '{ mean = "u_y" }',
        '{ max = "u" }',
        f'{{ min = "u", at = {{ x = {a} }} }}',
        '"q3 - q4"',
    )
    assert found == pytest.approx([math.exp(a), math.e - 1, math.e - 1, math.e, 1, math.e - 1])


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        ("{center = [0.5, 0.5], radius = 0.2}", math.pi * 0.04),
        ("{polygon = [[0.2, 0.2], [0.7, 0.2], [0.3, 0.6]]}", 0.1),
    ],
)
def test_hydrostatic_pressure_gives_archimedes_force_under_any_atmosphere(shape, area):
    domain = f'{SQUARE}\nregion = "box - body"\n[shapes]\nbody = {shape}'
    forces = [f'{{ integral = "u*n{axis}", over = "body" }}' for axis in "xy"]
    assert measured(domain, "101325 - y", *forces) == pytest.approx([0, area], abs=1e-8)


def test_the_flux_through_the_boundary_is_the_source_inside():
    flux, source, section = measured(
        PIERCED,
        "exp(x)*y^2",
        '{ integral = "u_n", over = "boundary" }',
        '{ integral = "lap(u)" }',
        '{ integral = "1", at = { x = 0.5 } }',
    )
    assert flux == pytest.approx(source, rel=2e-4)
    assert section == pytest.approx(0.6, rel=2e-4)


def test_axisymmetric_integrals_go_round_the_axis():
    domain = 'axisymmetric = true\nregion = "b"\n[shapes]\nb = {center = [0, 0], radius = 2}'
    found = measured(
        domain, "y^2", '{ integral = "1" }', '{ integral = "1", over = "b" }', '{ mean = "u" }'
    )
    assert found == pytest.approx([32 * math.pi / 3, 16 * math.pi, 4 / 5], rel=1e-3)


def test_the_time_is_the_last_unless_given():
    quantities = '"2*u"', '{ value = "u" }', '{ value = "u_t", at = { t = 1 } }'
    found = measured(
        "t = [0, 3]", "t^2", *quantities, conditions='initial = "u = 0"', equation="u_t = 2*t"
    )
    assert found == pytest.approx([18, 9, 2])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"u"', "say which number"),
        ('{ integrl = "u" }', "Did you mean 'integral'"),
        ('{ value = "u" }', "at a point"),
        ('{ value = "u", at = [0.5, 0.5] }', "outside the region"),
        ('{ mean = "u", at = { x = 2 } }', "outside"),
        ('{ mean = "u_n" }', "only on a boundary"),
        ('{ mean = "u", over = "hoel" }', "Did you mean 'hole'"),
    ],
)
def test_bad_quantities_are_refused_by_name(entry, message):
    with pytest.raises(ProblemError, match=f"quantities.q0.*{message}"):
        measured(PIERCED, "x", entry)


def test_arithmetic_may_stand_before_the_quantities_that_it_uses():
    assert measured(SQUARE, "x", '"4*q1"', '{ mean = "u" }') == pytest.approx([2, 0.5])
