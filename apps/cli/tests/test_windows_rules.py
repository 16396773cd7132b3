"""The commands under Windows' rules: no file that is open can be replaced or removed."""

import errno
import os
import time
from pathlib import Path

import filelock
import pytest
import scripted_method

from corrix.bundled import example
from corrix.runs import driver, folder
from io_archive.tables import read_csv

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """The names of the files that other programs have open. A held lock is open too."""
    names, locks = set(), []

    def guarded(operation):
        def call(*paths, **keywords):
            held = {Path(lock.lock_file).resolve() for lock in locks if lock.is_locked}
            for path in map(Path, paths):
                if path.exists() and (path.name in names or path.resolve() in held):
                    raise PermissionError(errno.EACCES, "in use by another process", str(path))
            return operation(*paths, **keywords)

        return call

    def lock(*arguments, **keywords):
        locks.append(filelock.FileLock(*arguments, **keywords))
        return locks[-1]

    monkeypatch.setattr(folder, "FileLock", lock)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(driver, "CHECKPOINT_SHARE", float("inf"))
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return names


@pytest.fixture
def at_step(monkeypatch):
    """What happens before each step, by its number."""
    events, step = {}, scripted_method.ScriptedRun.step

    def eventful(run, spent):
        events.get(run.steps, list)()
        return step(run, spent)

    monkeypatch.setattr(scripted_method.ScriptedRun, "step", eventful)
    return events


def rows():
    return len(read_csv(Path("run/history.csv").read_bytes())["step"])


def test_a_history_in_a_spreadsheet_ends_no_run(corrix, scripted, summary, opened, at_step):
    at_step[3] = lambda: opened.add("history.csv")
    assert scripted().err.count("history.csv: it is open in another program") == 1
    assert (summary("run")["steps"], rows()) == (10, 3)
    opened.clear()
    corrix("resume", "run")
    assert rows() == 10


def test_a_reader_of_the_archive_only_delays_a_checkpoint(scripted, summary, opened, at_step):
    at_step.update({3: lambda: opened.add("run.archive"), 6: opened.clear})
    scripted()
    assert (summary("run")["steps"], rows()) == (10, 10)


def test_a_writer_waits_for_a_brief_reader(corrix, scripted, opened, monkeypatch):
    scripted()
    corrix("export", "run", "--cells=2", "--frames=2")
    table = Path("run/export/solution.csv")
    before = table.read_bytes()
    opened.add(table.name)
    refusal = corrix("export", "run", "--cells=3", "--frames=2", code=2).err
    assert "solution.csv: it is open in another program" in refusal
    assert table.read_bytes() == before and not list(table.parent.glob("*.partial"))
    monkeypatch.setattr(time, "sleep", lambda _: opened.clear())
    corrix("export", "run", "--cells=3", "--frames=2")
    assert table.read_bytes() != before


def test_a_run_outlasts_an_overwrite_that_an_open_file_stops(corrix, scripted, summary, opened):
    scripted(steps=4)
    opened.add("history.csv")
    assert "history.csv" in scripted("--overwrite", code=2).err
    corrix("resume", "run")
    assert (summary("run")["steps"], rows()) == (4, 4)


def test_a_refused_run_leaves_no_folder_behind_its_lock(scripted):
    assert "No good" in scripted(refusal="No good", code=2).err
    assert not Path("run").exists()


def test_an_example_is_copied_without_the_shell_and_over_nothing(corrix):
    corrix("examples", "allen-cahn", "--out=mine.toml")
    assert Path("mine.toml").read_text(encoding="utf-8") == example("allen-cahn")
    assert "exists" in corrix("examples", "kdv", "--out=mine.toml", code=2).err
    assert Path("mine.toml").read_text(encoding="utf-8") == example("allen-cahn")
    corrix("examples", "no-such", "--out=other.toml", code=2)
    assert not Path("other.toml").exists()


def test_what_powershell_redirects_is_refused_with_its_cause(corrix):
    Path("mine.toml").write_text(example("allen-cahn"), encoding="utf-16")
    refusal = corrix("check", "mine.toml", code=2).err
    assert "UTF-16" in refusal and "--out" in refusal
