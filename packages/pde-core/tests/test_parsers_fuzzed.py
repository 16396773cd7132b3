"""Whatever the text, a parser gives a usable result or a `ProblemError`, and nothing else."""

import contextlib
import copy
import math
import tomllib
from pathlib import Path

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.formulas import Formulas
from pde_core.geometry import Stream, read_domain
from pde_core.language.expressions import Scope
from pde_core.problem import make_problem, read_problem
from pde_core.symbols import partial

many = settings(max_examples=200)

NUMBERS = ["0", "1", "2", "0.5", "9", "999", "1e308", "1e-320", "1e999", "pi"]
NAMES = ["x", "y", "t", "u", "u_x", "u_t", "u_xxy", "u_n", "nx", "k", "k_x", "z", "lambda", "ν"]
CALLS = [
    "sin",
    "tan",
    "exp",
    "log",
    "sqrt",
    "abs",
    "sign",
    "acos",
    "atanh",
    "cosh",
    "sech",
    "erf",
    "lap",
    "grad",
    "div",
    "sum",
]
DEBRIS = [*"+-*/^()[],;=<>&|._'\"\\#:@ \n\0", "**", "and", "or", "where", "__import__", "²", "٣"]


def soup(words):
    return st.text(max_size=20) | st.lists(st.sampled_from(words), max_size=12).map("".join)


def grown(parts):
    forms = ["({}+{})", "({}-{})", "{}*{}", "{}/({})", "({})^({})", "[{},{}]", "-{}^{}"]
    forms += ["min({},{})", "atan2({},{})", "dot({},{})", "diff({},x)*{}", "where({}<{},x,u)"]
    return st.builds("{}({})".format, st.sampled_from(CALLS), parts) | st.builds(
        str.format, st.sampled_from(forms), parts, parts
    )


formulas = st.recursive(st.sampled_from(NUMBERS + NAMES), grown, max_leaves=8)
expressions = formulas | soup(NUMBERS + NAMES + CALLS + DEBRIS)


@many
@given(expressions)
def test_an_expression_is_refused_or_can_be_evaluated(text):
    scope = Scope(("x", "y", "t"), False, {"u": partial("u")}, {"k": "1 + x^2", "ν": 2})
    with contextlib.suppress(ProblemError):
        function = Formulas([scope.expression(text)])
        (value,) = function({s: torch.tensor(0.3, dtype=torch.float64) for s in function.symbols})
        assert (value.shape, value.dtype) == ((), torch.float64)


def joined(parts):
    return st.builds("({}{}{})".format, parts, st.sampled_from("+-&"), parts)


regions = st.recursive(st.sampled_from(["box", "a", "b"]), joined, max_leaves=5)


@many
@given(regions | soup(["box", "a", "b", "c", *DEBRIS]))
def test_a_region_is_refused_or_holds_its_own_points(text):
    shapes = {"a": {"center": [1, 1], "radius": 1}, "b": {"polygon": [[0, 0], [2, 0], [0, 1]]}}
    with contextlib.suppress(ProblemError):
        domain = read_domain({"x": [0, 1], "y": [0, 1], "region": text}, shapes, float)
        assert domain.contains(domain.interior(16, Stream(0))).all()


FILES = sorted(Path(__file__).with_name("problems").glob("*.toml"))
TEXTS = [path.read_text(encoding="utf-8") for path in FILES]
DOCUMENTS = [*map(tomllib.loads, TEXTS)]
KEYS = [
    "x",
    "y",
    "t",
    "z",
    "u",
    "T",
    "region",
    "periodic",
    "axisymmetric",
    "center",
    "radius",
    "polygon",
    "naca",
    "stl",
    "angle",
    "initial",
    "box",
    "boundary",
    "x_min",
    "fields",
    "equations",
    "tolerance",
    "unknowns",
    "random",
    "uniform",
    "count",
    "data",
    "files",
    "tables",
    "exact",
    "quantities",
    "mean",
    "value",
    "over",
    "at",
    "shapes",
    "recipes",
    "training",
    "recipe",
]
keys = st.sampled_from(KEYS) | soup(["x_min", "boundary", ",", " where ", "x", "<", "1", "("])
scalars = st.sampled_from([0, 1, -1, 2.5, 1e-300, 1e25, 2**62, math.nan, math.inf, True, "0012"])
scalars |= st.dates() | expressions | st.builds("{} = {}".format, formulas, formulas) | keys
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=2), max_leaves=5
)


@st.composite
def damaged_files(draw):
    """A good file with one entry, at any depth, replaced, added or removed."""
    document = parent = copy.deepcopy(draw(st.sampled_from(DOCUMENTS)))
    while True:
        key = draw(
            st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent)))
        )
        if not isinstance(parent[key], dict | list) or draw(st.integers(0, 3)) == 3:
            break
        parent = parent[key]
    action = draw(st.sampled_from(["replace", "add", "remove"]))
    if action == "remove":
        del parent[key]
    else:
        parent[draw(keys) if action == "add" and isinstance(parent, dict) else key] = draw(values)
    return document


def assert_can_be_sampled(problem):
    assert problem.domain.interior(4, Stream(0)).isfinite().all()
    for condition in problem.conditions:
        assert condition.place.sample(4, Stream(0))[0].isfinite().all()


@many
@given(damaged_files())
def test_a_damaged_problem_is_refused_or_can_be_sampled(document):
    with contextlib.suppress(ProblemError):
        assert_can_be_sampled(make_problem(document))


@settings(max_examples=100)
@given(st.sampled_from(TEXTS), keys, expressions | st.just("2020-01-01"))
def test_an_override_is_refused_or_can_be_sampled(text, key, value):
    with contextlib.suppress(ProblemError):
        assert_can_be_sampled(read_problem(text, {key: value}))
