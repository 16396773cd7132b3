"""The bundle and its eight members describe the same software."""

import ast
import graphlib
import re
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MEMBERS = sorted(path.parent for path in ROOT.glob("[ap]*/*/pyproject.toml"))
each_member = pytest.mark.parametrize("member", MEMBERS, ids=lambda member: member.name)


def manifest(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def trees(folder):
    wheel = manifest(folder)["tool"]["hatch"]["build"]["targets"]["wheel"]
    return [folder / tree for tree in wheel["packages"]]


def requirements(folder):
    lines = manifest(folder)["project"]["dependencies"]
    return {re.match(r"[\w-]+", line)[0]: line for line in lines}


def imported(tree):
    for path in tree.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


PROJECTS = {trees(member)[0].name: manifest(member)["project"] for member in MEMBERS}
VERSIONS = {project["name"]: project["version"] for project in PROJECTS.values()}


def test_the_bundle_carries_all_eight_source_trees():
    assert len(MEMBERS) == 8
    assert set(trees(ROOT)) == {tree for member in MEMBERS for tree in trees(member)}


def test_the_bundle_requires_what_its_members_do_and_no_sibling():
    third_party = {
        line
        for member in MEMBERS
        for name, line in requirements(member).items()
        if name not in VERSIONS
    }
    assert set(requirements(ROOT).values()) == third_party


@each_member
def test_siblings_are_pinned_with_a_label_that_no_public_index_accepts(member):
    assert manifest(member)["project"]["version"].endswith("+corrix")
    for name, line in requirements(member).items():
        if name.startswith("corrix"):
            assert line == f"{name}=={VERSIONS[name]}"


@each_member
def test_a_member_declares_all_that_it_imports(member):
    (tree,) = trees(member)
    distributions = {module: project["name"] for module, project in PROJECTS.items()}
    distributions |= {"vtkmodules": "vtk", "tomli_w": "tomli-w", "PIL": "pillow"}
    distributions |= {"lazy_loader": "lazy-loader"}
    modules = set(imported(tree)) - sys.stdlib_module_names - {tree.name}
    assert {distributions.get(module, module) for module in modules} <= set(requirements(member))


def named_modules(path, name):
    """All that a file may import: also within functions, for types alone, or by a text."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ([alias.name] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ".".join(filter(None, [name if node.level else "", node.module]))
            yield from ([f"{base}.{alias.name}", base] for alias in node.names)
        elif isinstance(node, ast.Constant) and "." in str(node.value):
            yield [node.value]


def test_no_modules_import_each_other_in_a_circle():
    files = {
        path: ".".join(path.relative_to(tree.parent).with_suffix("").parts)
        for tree in trees(ROOT)
        for path in [*tree.rglob("*.py"), *tree.rglob("*.pyi")]
    }
    graph = {name.removesuffix(".__init__"): set() for name in files.values()}
    for path, name in files.items():
        name = name.removesuffix(".__init__")
        for candidates in named_modules(path, name):
            graph[name].update([each for each in candidates if each in graph][:1])
    assert "corrix.methods.hybrid" in graph["corrix.methods.registry"]
    graphlib.TopologicalSorter(graph).prepare()


@each_member
def test_a_member_is_complete(member):
    (tree,) = trees(member)
    for path in (member / "README.md", member / "CHANGELOG.md", tree / "py.typed"):
        assert path.is_file()
    assert f"{import_module(tree.name).__version__}+corrix" == PROJECTS[tree.name]["version"]
