import doctest
import re
from pathlib import Path

import torch

import inc_hybrid

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_example_runs_and_its_assertions_hold():
    torch.manual_seed(0)
    exec(re.findall(r"```python\n(.*?)```", README, re.DOTALL)[0], {})


def test_the_example_in_the_docstring_holds():
    failed, attempted = doctest.testmod(inc_hybrid)
    assert attempted and not failed
