"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from affine_fourier import NetworkSettings
from corrix.bundled import examples
from inc_hybrid.hybrid.settings import HybridSettings
from pde_core.problem import read_problem
from pde_core.runtime.settings import reference
from pde_solvers.simulation.settings import SimulateSettings
from pinn_solver import CorrectionSettings, PatchworkSettings, TrainingSettings

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[ap]*/*/*.md")])


@pytest.mark.parametrize(
    "settings", [NetworkSettings, PatchworkSettings, CorrectionSettings, TrainingSettings]
)
def test_the_settings_page_is_that_of_the_settings_classes(settings):
    assert reference(settings) in (ROOT / "docs/settings.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("page", "settings"), [("hybrid.md", HybridSettings), ("simulate.md", SimulateSettings)]
)
def test_a_method_s_page_has_its_settings_class(page, settings):
    assert reference(settings) in (ROOT / "docs" / page).read_text(encoding="utf-8")


FILES = [
    pytest.param(text, id=page.name)
    for page in PAGES
    for text in re.findall(r"```toml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    if re.search("^equations =", text, re.MULTILINE)
]


@pytest.mark.parametrize("text", FILES)
def test_the_problem_file_that_a_page_shows_is_valid(text):
    assert read_problem(text).equations


def anchors(page):
    """Of its headings, as GitHub spells them."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    ]
    assert links
    assert [target for target, _ in links if not target.exists()] == []
    assert [(target, at) for target, at in links if at and at not in anchors(target)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert {page.name for page in ROOT.glob("docs/*.md")} == set(listed)


def test_the_gallery_names_every_example():
    named = re.findall(r"[\w-]+", (ROOT / "docs/gallery.md").read_text(encoding="utf-8"))
    assert set(examples()) <= set(named)
