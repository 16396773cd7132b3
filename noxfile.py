"""The project's checks. Plain `nox` runs lint, types and tests."""

import os
import shutil
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).resolve().parent
MEMBERS = sorted(path.parent for path in ROOT.glob("[ap]*/*/pyproject.toml"))
BUNDLE = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
TEST_TOOLS = BUNDLE["optional-dependencies"]["tests"]
PARALLEL = ("--numprocesses=auto", "--maxprocesses=4")


def install(session: nox.Session, *arguments: str) -> None:
    session.install("--constraint", str(ROOT / "constraints.txt"), *arguments)


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and which package may import which."""
    install(session, "ruff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(str(member / "src") for member in MEMBERS)
    session.run("lint-imports", env={"PYTHONPATH": sources})


@nox.session
def types(session: nox.Session) -> None:
    """mypy --strict."""
    # Nothing here is imported, so byte-compiling torch would only cost time.
    install(session, "--no-compile", "mypy", "nox", *BUNDLE["dependencies"])
    session.run("mypy", *session.posargs)


@nox.session
@nox.parametrize("device", ["cpu", "cuda"], ids=["cpu", "cuda"])
def tests(session: nox.Session, device: str) -> None:
    """Every test, with the properties on one device."""
    if device == "cuda" and not shutil.which("nvidia-smi"):
        session.skip("there is no NVIDIA GPU: nvidia-smi is not on the PATH")
    install(session, "--editable", ".[tests]")
    if device == "cuda":
        probe = "import torch; print(torch.cuda.is_available())"
        if "True" not in str(session.run("python", "-c", probe, silent=True)):
            session.skip("the installed torch finds no CUDA device")
    session.run("pytest", f"--device={device}", *(session.posargs or PARALLEL))


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Measured against target: all benchmarks, or `-- NAME [CASE...]`."""
    install(session, "--editable", ".[peers]")
    names = sorted(path.stem for path in (ROOT / "benchmarks").glob("[!_]*.py"))
    missed = []
    for name, *cases in [session.posargs] if session.posargs else [[name] for name in names]:
        try:
            session.run("python", "-m", f"benchmarks.{name}", *cases)
        except nox.command.CommandFailed:
            missed.append(name)
    if missed:
        session.error(f"missed a target: {', '.join(missed)}")
