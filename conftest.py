"""What every test suite shares: the device under test, quick properties, and READMEs as tests."""

import contextlib
import os
import re
import tempfile

# Set before torch and NumPy load, and inherited by the commands that tests start.
os.environ["OMP_NUM_THREADS"] = "1"

import hypothesis
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

torch.set_num_threads(1)

hypothesis.settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the torch device that properties run on")


def pytest_collect_file(file_path, parent):
    if file_path.match("packages/*/README.md"):
        return Readme.from_parent(parent, path=file_path)
    return None


class Readme(pytest.File):
    def collect(self):
        yield Examples.from_parent(self, name="examples")


class Examples(pytest.Item):
    """The Python blocks of a README run as one program, and their assertions hold."""

    def runtest(self):
        text = self.path.read_text(encoding="utf-8")
        code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
        assert "assert" in code
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            exec(code, {})


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


class _NoHost(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        copies = op is torch.ops.aten._to_copy.default
        assert not any(t.is_cpu and (t.ndim or copies) for t in tensors), f"{op} reads the host"
        return op(*args, **kwargs or {})


@pytest.fixture
def rehearsed_capture():
    """Stands in for `captured` on meta tensors, and fails on what a CUDA graph could not record.

    A meta tensor has no values, so reading one on the host fails too.
    """

    def capture(function, *examples):
        function(*examples)
        with _NoHost():
            function(*examples)
        capture.count += 1
        return function

    capture.count = 0
    return capture
