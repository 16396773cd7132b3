"""Bad input exits 2 from every command, before any work, with one message that names the cause."""

import os
from pathlib import Path

import pytest

EDITS = {
    "a misspelt table": ("[conditions]", "[conditons]", "conditions"),
    "broken TOML": ('title = "Rod"', "title = Rod", "line 2"),
    "an unknown name": ("k*u_xx", "kappa*u_xx", "kappa"),
    "a missing condition": ('boundary = "u = 0"', "", "condition"),
    "a place with no points": ("boundary =", '"x_min where x > 2" = "u = 1"\nboundary =', "x > 2"),
    "a condition that is NaN": ("u = sin(pi*x)", "u = log(x - 2)", "NaN"),
    "Python": ("k*u_xx", "k*u_xx + [1][0].real", "equations"),
    "a missing file": ("[exact]", '[tables]\nf = "none.csv"\n[exact]', "none.csv"),
    "a bad quantity": ("[exact]", '[quantities]\nq = { value = "w" }\n[exact]', "quantities.q"),
}


@pytest.mark.parametrize("command", ["check", "solve", "simulate"])
@pytest.mark.parametrize(("old", "new", "cause"), EDITS.values(), ids=list(EDITS))
def test_a_faulty_file_is_refused_and_nothing_is_written(corrix, command, old, new, cause):
    Path("rod.toml").write_text(Path("rod.toml").read_text().replace(old, new))
    outcome = corrix(command, "rod.toml", code=2)
    (message,) = outcome.err.splitlines()
    assert "rod.toml" in message and cause in message and not outcome.out
    assert os.listdir() == ["rod.toml"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "rod.toml", "--set=training.stepz=5"], "Did you mean 'steps'"),
        (["check", "rod.toml", "--set=simulate.celss=5"], "Did you mean 'cells'"),
        (["simulate", "rod.toml", "--set=training.seed=1"], "does not use [training]"),
        (["solve", "rod.toml", "--set=k"], "KEY=VALUE"),
        (["solve", "rod.toml", "--steps=-1"], "steps"),
        (["solve", "rod.toml", "--device=abacus"], "abacus"),
        (["simulate", "rod.toml", "--device=abacus"], "abacus"),
        (["simulate", "rod.toml", "--cells=8x8"], "cells"),
        (["solve", "alen-cahn"], "Did you mean 'allen-cahn'"),
        (["solve", "."], "cannot read"),
        (["resume", "."], "no run.archive"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_faulty_command_line_is_refused(corrix, arguments, cause):
    (message,) = corrix(*arguments, code=2).err.splitlines()
    assert cause in message


def test_a_file_saved_on_windows_is_the_same_problem(corrix):
    text = Path("rod.toml").read_text()
    Path("notepad.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert corrix("check", "notepad.toml", "--expand") == corrix("check", "rod.toml", "--expand")
    Path("wide.toml").write_text(text, encoding="utf-16")
    assert "Save the file as UTF-8" in corrix("check", "wide.toml", code=2).err
