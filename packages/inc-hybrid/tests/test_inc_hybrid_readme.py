import re
from pathlib import Path

import pytest
import torch

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("index", [0, 1])
def test_the_examples_run_and_their_assertions_hold(index):
    torch.manual_seed(0)
    exec(re.findall(r"```python\n(.*?)```", README, re.DOTALL)[index], {})
