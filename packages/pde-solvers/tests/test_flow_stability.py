"""A steady solve ends where time would, and says so if time would not end."""

import re

import pytest
from flow_cases import LID, SQUARE, at, flow_text, miss, steady
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.problem import read_problem
from pde_core.verdict.quantities import measure
from pde_solvers.flow.family import FlowFamily
from pde_solvers.stepping import Options

CRITICAL = 1707.76


def layer(rayleigh, more="", floor="T = 301", cells=(32, 16)):
    """One critical wavelength of a layer of air that is heated from below."""
    conditions = f'y_min = ["u = 0", "v = 0", "{floor}"]\ny_max = ["u = 0", "v = 0", "T = 300"]\n'
    text = flow_text(
        'x = [0, 2.016]\ny = [0, 1]\nperiodic = ["x"]',
        conditions + more,
        nu=0.71,
        forces=("0", f"{0.71 * rayleigh}*(T - 300)"),
        heat="lap(T)",
        more='[quantities]\nNu = { mean = "-T_y", over = "y_max" }',
    )
    return steady(text, cells)


@settings(max_examples=4)
@given(st.floats(0.1, 0.95))
def test_below_the_critical_rayleigh_number_a_layer_conducts(share):
    found = layer(share * CRITICAL)
    assert miss(*found, "T", "301 - y") < 1e-7 and miss(*found, "v", "0") == 0


@pytest.mark.parametrize(("rayleigh", "nusselt"), [(2000, 1.212), (1e4, 2.661), (5e4, 4.245)])
def test_above_it_the_rolls_carry_the_heat_of_clever_and_busse(rayleigh, nusselt):
    assert measure(*layer(rayleigh, cells=(64, 32)))["Nu"] == pytest.approx(nusselt, rel=0.02)


def test_a_layer_under_a_given_flux_rolls_too():
    assert miss(*layer(5000, floor="T_y = -1"), "v", "0") > 1


@pytest.mark.parametrize("amplitude", [0.1, -0.1, 1e-4, -1e-4])
def test_fluid_rises_where_the_guess_is_warm(amplitude):
    guess = f'initial = "T = 301 - y + {amplitude}*sin(pi*y)*cos(2*pi*x/2.016)"'
    rising = at(*layer(5000, guess), "v", [[0, 0.5]])
    assert rising * amplitude / abs(amplitude) > 10


@pytest.mark.parametrize(("reynolds", "unstable"), [(5000, False), (10_000, True)])
def test_the_cavity_is_said_to_oscillate_past_its_hopf_point(reynolds, unstable):
    """That is near Re 8000, with a period near 2.2."""
    family = FlowFamily(read_problem(flow_text(SQUARE, LID, nu=1 / reynolds)))
    remarks = family.remarks(family.steady((64, 64), None, Options()), Options())
    periods = [float(re.search(r"period of (\S+)", remark)[1]) for remark in remarks]
    assert periods == ([pytest.approx(2.2, rel=0.2)] if unstable else [])
