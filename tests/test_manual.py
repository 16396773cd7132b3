"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from affine_fourier import NetworkSettings
from inc_hybrid.hybrid.settings import HybridSettings
from pde_core.problem import read_problem
from pde_core.runtime.settings import reference
from pinn_solver import CorrectionSettings, TrainingSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[ap]*/*/README.md")]


@pytest.mark.parametrize("settings", [NetworkSettings, CorrectionSettings, TrainingSettings])
def test_the_settings_page_is_that_of_the_settings_classes(settings):
    assert reference(settings) in (ROOT / "docs/settings.md").read_text(encoding="utf-8")


def test_the_hybrid_page_has_the_settings_class():
    assert reference(HybridSettings) in (ROOT / "docs/hybrid.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/problem-file.md", "docs/geometry.md"])
def test_the_problem_file_that_a_page_shows_is_valid(page):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert read_problem(text).conditions


def test_every_link_leads_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
