"""The project's checks. Plain `nox` runs lint, types and tests."""

import os
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).resolve().parent
MEMBERS = sorted(path.parent for path in ROOT.glob("[ap]*/*/pyproject.toml"))
PYTHONS = ["3.11", "3.12"]
PARALLEL = ("--numprocesses=auto", "--maxprocesses=4")


def project(folder: Path) -> dict[str, Any]:
    return dict(tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"])


def with_siblings(member: Path) -> set[Path]:
    """`member`, and every member that it needs, directly or through another."""
    required = {line.partition("==")[0] for line in project(member)["dependencies"]}
    siblings = (other for other in MEMBERS if project(other)["name"] in required)
    return {member}.union(*map(with_siblings, siblings))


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
    install(session, "--no-compile", "mypy", "nox", *project(ROOT)["dependencies"])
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


@nox.session(python=PYTHONS[0], reuse_venv=False)
@nox.parametrize("resolution", ["lowest-direct", "highest"], ids=["lowest", "newest"])
def versions(session: nox.Session, resolution: str) -> None:
    """The tests on the lowest and on the newest dependencies that the metadata allows."""
    session.install("uv", *project(ROOT)["optional-dependencies"]["tests"])
    wanted = "--only-binary=:all:", f"--resolution={resolution}", *project(ROOT)["dependencies"]
    session.run_install("uv", "pip", "install", *wanted)
    session.install("--no-deps", "--editable", ".")
    session.run("pytest", *(session.posargs or PARALLEL))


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


@nox.session(python=PYTHONS, reuse_venv=False)
@nox.parametrize("member", MEMBERS, ids=[member.name for member in MEMBERS])
def alone(session: nox.Session, member: Path) -> None:
    """One package with only what it declares passes its tests, its doctests and its README."""
    install(session, *map(str, sorted(with_siblings(member))), "pytest", "hypothesis")
    (package,) = (path.parent.name for path in member.glob("src/*/__init__.py"))
    own = str(member), f"--ignore={member / 'src'}"
    session.run("pytest", *own, "--pyargs", package, *session.posargs)


@nox.session(python=PYTHONS, reuse_venv=False)
def installed(session: nox.Session) -> None:
    """From a wheel and from a git URL, outside the checkout, with a C++ compiler and without."""
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        session.run("pip", "wheel", "--no-deps", str(ROOT), silent=True)
        (wheel,) = Path(scratch).glob("*.whl")
        compiled_adam = "--steps=20", "--set=training.optimizer=adam", "--set=training.compile=true"
        no_compiler = {"PATH": session.bin, "CXX": None}
        for name, source in {"wheel": str(wheel), "git": f"git+{ROOT.as_uri()}"}.items():
            install(session, source)
            for label, changes in (("compiler", {}), ("no-compiler", no_compiler)):
                out = f"{name}-{label}"
                env = {"CORRIX_CACHE": str(Path(scratch, f"{out}-cache")), **changes}
                session.run("corrix", "solve", "allen-cahn", "--time=60", f"--out={out}", env=env)
                session.run("corrix", "simulate", "allen-cahn", f"--out={out}-grid", env=env)
                session.run("corrix", "solve", "allen-cahn", *compiled_adam, env=env)
                session.run("corrix", "export", out)
                table = str(session.run("corrix", "compare", out, f"{out}-grid", silent=True))
                if not float(table.splitlines()[-1].split()[1]) < 1e-2:
                    session.error(f"the two methods disagree:\n{table}")
            session.run("pip", "uninstall", "--yes", "corrix", silent=True)
