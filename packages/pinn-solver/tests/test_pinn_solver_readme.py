import doctest
import re
from pathlib import Path

import torch

import pinn_solver


def test_the_readme_runs_and_its_assertions_hold():
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert" in code
    torch.manual_seed(0)
    exec(code, {})


def test_the_example_in_the_docstring_holds():
    failed, attempted = doctest.testmod(pinn_solver)
    assert attempted and not failed
