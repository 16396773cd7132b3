import json
import sys
from pathlib import Path

import attrs
import pytest
import scripted_method

from corrix.commands import cli
from corrix.report import page

ROD = """
title = "Rod"
fields = ["u"]
equations = ["u_t = k*u_xx"]

[definitions]
k = 0.1
U = "sin(pi*x)*exp(-k*pi^2*t)"

[domain]
x = [0, 1]
t = [0, 0.5]

[conditions]
initial = "u = sin(pi*x)"
boundary = "u = 0"

[exact]
u = "U"
"""


@attrs.frozen
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def corrix(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a folder that holds `rod.toml`."""
    monkeypatch.chdir(tmp_path)
    Path("rod.toml").write_text(ROD)

    def run(*arguments, code=0):
        outcome = Outcome(cli.run([str(item) for item in arguments]), *capsys.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture
def summary():
    return lambda folder: json.loads(Path(folder, "summary.json").read_text(encoding="utf-8"))


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing is most of the cost of a short run."""
    monkeypatch.setattr(page, "write_report", lambda job, _: (job.folder / "report.html").touch())


@pytest.fixture
def scripted(corrix, monkeypatch):
    """`corrix solve` with the scripted method, and its settings as keywords."""
    for module in ("corrix.methods.solve", "corrix.methods.simulate"):
        monkeypatch.setitem(sys.modules, module, scripted_method)
    scripted_method.seen.clear()

    def solve(*arguments, problem="rod.toml", out="run", code=0, **script):
        answers = script.pop("answer", {"u": "U"})
        script |= {f"answer.{field}": text for field, text in answers.items()}
        sets = [f"--set=training.{key}={json.dumps(value)}" for key, value in script.items()]
        return corrix("solve", problem, *sets, *[f"--out={out}"] * bool(out), *arguments, code=code)

    return solve
