"""What every test suite shares: the device under test, and quick, repeatable properties."""

import os

# Set before torch and NumPy load, and inherited by the commands that tests start.
os.environ["OMP_NUM_THREADS"] = "1"

import hypothesis
import pytest
import torch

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


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))
