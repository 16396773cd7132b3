"""Complex values, against Python's own arithmetic."""

import cmath
import contextlib

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pde_core import Formulas, ProblemError, coordinate, make_problem, partial
from pde_core.language.operators import expanded
from pde_core.language.quantities import read_quantities
from pde_core.language.shown import read_shown
from pde_core.verdict.norm import units

WAVE = {
    "fields": ["psi"],
    "complex": ["psi"],
    "equations": "i*psi_t = -psi_xx",
    "domain": {"x": (0, 1), "t": (0, 1)},
    "conditions": {"initial": "psi = exp(i*x)", "boundary": "psi = 0"},
}
SCOPE = make_problem(WAVE).scope
RE, IM = "re(psi)", "im(psi)"
X, PSI = 0.37, 0.61 - 0.83j

UNARY = {
    name: getattr(cmath, name)
    for name in ["exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "log"]
}
UNARY |= {"abs": abs, "arg": cmath.phase, "conj": complex.conjugate}
UNARY |= {"re": lambda z: z.real, "im": lambda z: z.imag}
BINARY = {"+": complex.__add__, "-": complex.__sub__, "*": complex.__mul__}
BINARY |= {"/": complex.__truediv__, "^": complex.__pow__}


def applied(name, operation, *operands):
    texts, values = zip(*operands)
    value = cmath.nan
    with contextlib.suppress(ArithmeticError, ValueError):
        # On the cut, round-off chooses the branch.
        on_cut = values[0].real <= 0 and abs(values[0].imag) < 1e-9
        if not (on_cut and name in ("sqrt", "log", "arg", "^")):
            value = operation(*map(complex, values))
    text = f"{name}({texts[0]})" if name in UNARY else f"({texts[0]}){name}({texts[1]})"
    return text, complex(value) if 1e-3 < abs(value) < 30 else complex(cmath.nan)


def grown(parts):
    unary = st.builds(lambda call, a: applied(*call, a), st.sampled_from([*UNARY.items()]), parts)
    calls = st.sampled_from([*BINARY.items()])
    return unary | st.builds(lambda call, a, b: applied(*call, a, b), calls, parts, parts)


LEAVES = [
    ("i", 1j),
    ("x", X),
    ("psi", PSI),
    ("2", 2.0),
    ("-3", -3.0),
    ("(0.5 + i*x)", 0.5 + 1j * X),
]


@settings(max_examples=150)
@given(st.recursive(st.sampled_from(LEAVES), grown, max_leaves=4))
def test_the_parts_of_any_formula_are_those_of_complex_arithmetic(formula):
    text, value = formula
    assume(cmath.isfinite(value))
    known = {coordinate("x"): X, partial(RE): PSI.real, partial(IM): PSI.imag}
    values = {symbol: torch.tensor(each, dtype=torch.float64) for symbol, each in known.items()}
    found = Formulas(map(expanded, SCOPE.parts(text)))(values)
    assert complex(*map(float, found)) == pytest.approx(value, rel=1e-8)


@given(st.lists(st.sampled_from([*"i()*/^+<,[]0", "psi", "psi_x", "conj(", "min(", "erf("])))
def test_any_text_gives_real_residuals_or_is_refused(words):
    with contextlib.suppress(ProblemError):
        for residual in SCOPE.residuals(f"psi = {''.join(words)}"):
            assert all(symbol.is_real for symbol in residual.free_symbols)


def test_schrodinger_s_equation_becomes_two_real_ones():
    problem = make_problem(WAVE, exact={"psi": "exp(i*(x - t))"})
    assert problem.fields == (RE, IM)
    assert [equation.residual for equation in problem.equations] == [
        partial(RE, "xx") - partial(IM, "t"),
        partial(IM, "xx") + partial(RE, "t"),
    ]
    assert problem.exact == {RE: problem.parse("cos(x - t)"), IM: problem.parse("sin(x - t)")}
    assert problem.parse(partial(IM, "xt").label) == partial(IM, "xt")


def test_each_part_of_an_impedance_condition_has_the_slope_of_one_field():
    real, imaginary = SCOPE.residuals("(2 + 0.3*i)*psi_n = i*psi")
    assert not real.has(partial(IM, "x"))
    assert not imaginary.has(partial(RE, "x"))


def test_a_real_field_beside_a_complex_one_has_one_equation():
    heated = ["i*psi_t = -psi_xx + T*psi", "T_t = (1 + x)*psi*conj(psi)"]
    problem = make_problem(
        WAVE, fields=["psi", "T"], equations=heated, conditions={"initial": ["psi = 1", "T = 0"]}
    )
    assert (problem.fields, len(problem.equations)) == ((RE, IM, "T"), 3)


def test_complex_quantities_and_shown_values_come_in_two_parts():
    asked = {"Z": "1/a", "a": {"mean": "psi"}, "norm": {"integral": "conj(psi)*psi"}, "r": "abs(Z)"}
    problem = make_problem(WAVE, quantities=asked, show=["psi", "psi_x"])
    assert [*problem.quantities] == ["re(Z)", "im(Z)", "re(a)", "im(a)", "norm", "r"]
    assert read_quantities(problem)["im(a)"].expression == partial(IM)
    assert [*read_shown(problem).expressions.values()] == [partial(RE, "x"), partial(IM, "x")]


def test_a_part_that_vanishes_is_measured_against_the_whole():
    found = units(make_problem(WAVE), {RE: 2.0, IM: 1e-14}, {RE: 3.0, IM: 1e-14})
    assert found == {RE: 2.0, IM: pytest.approx(0.2)}


def test_the_file_s_own_i_wins():
    problem = make_problem(WAVE, definitions={"i": 3}, equations="psi_t = i*psi_xx")
    assert problem.equations[0].residual.diff(partial(RE, "xx")) == -3.0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"complex": []}, r"unknown name 'i'\. It is the imaginary unit .* complex = "),
        ({"complex": ["Psi"]}, "Did you mean 'psi'"),
        ({"complex": True}, "list the complex fields"),
        ({"equations": "j*psi_t = psi_xx"}, "imaginary unit is i"),
        ({"equations": "psi_t = max(psi, 0)"}, "no order"),
        ({"equations": "psi_t = erf(psi)"}, "erf takes only real numbers"),
        ({"quantities": {"top": {"max": "psi"}}}, r"take that of abs\(psi\)"),
        ({"tolerance": "i"}, "is complex"),
    ],
)
def test_a_misuse_is_named(keys, message):
    with pytest.raises(ProblemError, match=message):
        make_problem(WAVE, **keys)
