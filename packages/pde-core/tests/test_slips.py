"""Small mistakes get the right answer."""

import numpy as np
import pytest

from pde_core import ProblemError, make_problem, read_problem
from pde_core.analysis.flaws import refuse_flaws
from pde_core.language import tables

FILE = """
fields = ["u"]
equations = ["u_t = k*u_xx"]
[domain]
x = [0, 1]
t = [0, 1]
[conditions]
initial = "u = 0"
boundary = "u = 1"
[quantities.heat]
mean = "u"
[training]
seed = 1
[definitions]
k = 2
"""


@pytest.mark.parametrize(
    "header", ["definitions", "domain", "conditions", "quantities.heat", "training"]
)
@pytest.mark.parametrize(
    "line", ["tolerance = 1e-4", 'title = "Rod"', 'units = "SI"', 'complex = ["u"]', 'show = ["k"]']
)
def test_a_key_under_a_header_is_sent_to_the_top(header, line):
    text = FILE.replace(f"[{header}]", f"[{header}]\n{line}")
    with pytest.raises(ProblemError, match=f"{header}.{line.split()[0]}: .* above the first"):
        refuse_flaws(read_problem(text))


def test_a_key_of_the_domain_is_sent_there():
    with pytest.raises(ProblemError, match=r"Move it under \[domain\]"):
        refuse_flaws(read_problem(FILE + 'periodic = ["x"]'))


def test_a_definition_that_is_used_may_have_the_name_of_a_key():
    problem = read_problem(FILE.replace("k = 2", 'tolerance = 3\nk = "tolerance"'))
    refuse_flaws(problem)
    assert (problem.number("k"), problem.tolerance) == (3, 0.01)


@pytest.mark.parametrize("name", ["i", "phi", "psi", "p", "K2"])
def test_a_short_name_is_not_taken_for_another(name):
    with pytest.raises(ProblemError, match=f"unknown name '{name}'") as raised:
        read_problem(FILE.replace("k*u_xx", f"{name}*u_xx"))
    assert "Did you mean" not in str(raised.value)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*range(17)], "it has 17 rows, and a table of x, t may have 16"),
        ([*range(6), *range(7, 16)], "none for x = 1, t = 2"),
        ([*range(15)], "none for x = 3, t = 3"),
        ([*range(8), 5], "two for x = 1, t = 1"),
        ([*range(4)], "x does not vary"),
    ],
)
def test_a_faulty_table_is_told_its_own_fault(rows, message, monkeypatch):
    monkeypatch.setattr(tables, "MAX_COEFFICIENTS", 16 * 4**2)
    x, t = np.divmod(rows, 4)
    with pytest.raises(ProblemError, match=message):
        make_problem(
            fields="u",
            equations="u_t = k",
            domain={"x": (0, 1), "t": (0, 1)},
            tables={"k": {"x": x, "t": t, "k": np.arange(len(rows))}},
        )


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("a = 2*pi", "expression or a name needs quotes"),
        ("a = [0, L]", "expression or a name needs quotes"),
        ("x_min, x_max = 'u = 0'", "key with spaces or commas needs quotes"),
        ("a =\u00a03", "no-break space"),
        ("a = \u201cpi\u201d", "left double quotation mark"),
        ("a = \u22121", "minus sign"),
    ],
)
def test_a_fault_of_toml_shows_its_line_and_its_cause(line, hint):
    with pytest.raises(ProblemError, match=f"line 16.*, in .[ax].*{hint}"):
        read_problem(FILE + line + "\n")


@pytest.mark.parametrize("header", ["", "recipes.paper."])
def test_a_method_s_own_keys_have_not_slipped(header):
    own = f'[{header}network]\nperiodic = ["x"]\n'
    own += f"[{header}training.weights]\ninitial = 9\nequations = 2"
    problem = read_problem(FILE + own, {"training.recipe": "paper"} if header else {})
    refuse_flaws(problem)
    assert problem.settings["training"]["weights"] == {"initial": 9, "equations": 2}
