import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from affine_fourier import parse_affine
from pde_core.errors import ProblemError

ATOMS = st.sampled_from(["x", "y", "t", "u_x", "0", "2", "0.5", "999", "1e308", "1e999", "pi"])
FORMS = st.sampled_from(
    ["({}+{})", "({}-{})", "{}*{}", "{}/({})", "{}^{}", "[{},{}]", "sin({})*{}"]
)
formulas = st.recursive(
    ATOMS, lambda parts: st.builds(str.format, FORMS, parts, parts), max_leaves=8
)


@settings(max_examples=200)
@given(st.lists(formulas | st.text(max_size=20), max_size=3).map(";".join))
def test_affine_inputs_are_refused_or_finite(text):
    with contextlib.suppress(ProblemError):
        assert np.abs(parse_affine(text, ("x", "y"))).max() <= 1e6
