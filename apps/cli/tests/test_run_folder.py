"""Nothing in a run folder is lost, and the folder needs nothing outside itself."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from corrix.runs import driver
from corrix.runs.folder import Folder
from corrix.runs.migrations import FORMAT
from io_archive.archive import ArchiveFormat

pytestmark = pytest.mark.usefixtures("no_pictures")


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_run_is_replaced_only_on_request_and_other_files_stay(scripted, summary):
    scripted(steps=3)
    Path("run/notes.txt").write_text("mine")
    before = snapshot("run")
    assert "--overwrite" in scripted(code=2).err
    scripted("--overwrite", refusal="no", code=2)
    assert snapshot("run") == before
    scripted("--overwrite", problem="run/problem.toml", steps=5)
    assert summary("run")["steps"] == 5
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_folder_that_is_no_run_is_never_written_to(scripted):
    assert "not empty" in scripted("--overwrite", out=".", code=2).err
    assert "is a file" in scripted("--overwrite", out="rod.toml", code=2).err
    assert os.listdir() == ["rod.toml"]  # noqa: PTH208


def test_without_out_each_run_gets_a_new_folder(scripted, summary):
    scripted(out=None, steps=1)
    scripted(out=None, steps=2)
    assert [summary(f"runs/{name}")["steps"] for name in ("rod", "rod-2")] == [1, 2]


def test_a_refused_run_leaves_no_folder(scripted):
    assert scripted(refusal="not this", code=2).err == "error: rod.toml: not this\n"
    assert not Path("run").exists()


def test_a_second_command_at_a_busy_folder_is_refused_but_may_read(corrix, scripted):
    scripted()
    before = snapshot("run")
    with Folder(Path("run")).locked():
        assert "another command" in scripted("--overwrite", code=2).err
        assert "another command" in corrix("resume", "run", code=2).err
        corrix("show", "run")
    assert snapshot("run") == before


@pytest.mark.parametrize("writes", range(1, 12))
def test_a_disk_that_fills_at_any_write_loses_nothing(
    corrix, scripted, summary, monkeypatch, writes
):
    room = [writes]

    def fsync(_):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(driver, "CHECKPOINT_SHARE", float("inf"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in scripted(steps=3, code=1).err
    corrix("resume", "run")
    assert summary("run")["diagnostics"] == {"loss": 1 / 8}
    assert len(Path("run/history.csv").read_text().splitlines()) == 4


def test_the_archive_alone_rebuilds_a_run_with_its_input_files(corrix, scripted):
    for folder, slope in (("a", 2), ("b", 3)):
        Path(folder).mkdir()
        Path(folder, "k.csv").write_text(f"\ufeffX;value\r\n0;0\r\n0,5;{slope}\r\n", "utf-8")
    tables = "--set=tables.f=a/k.csv", f"--set=tables.g={Path('b/k.csv').resolve()}"
    scripted(*tables, answer={"u": "f + 10*g"}, signal=signal.SIGINT, signal_at=1, code=130)
    Path("moved").mkdir()
    shutil.move("run/run.archive", "moved")
    for folder in ("a", "b", "run"):
        shutil.rmtree(folder)
    corrix("resume", "moved")
    Path("points.csv").write_text("x,t\n0.5,0\n")
    assert corrix("eval", "moved", "--points=points.csv").out.endswith(",32\n")
    corrix("check", "moved/problem.toml", "--expand")


def test_an_edited_problem_is_not_resumed_as_if_nothing_had_happened(corrix, scripted):
    scripted(signal=signal.SIGINT, signal_at=1, code=130)
    edited = Path("run/problem.toml").read_text().replace("k = 0.1", "k = 0.2")
    Path("run/problem.toml").write_text(edited)
    assert "problem.toml: this file was edited" in corrix("resume", "run", code=2).err
    assert Path("run/problem.toml").read_text() == edited


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "damaged": flip_a_bit,
    "not a Corrix archive": lambda path: torch.save({}, path),
    "newer": lambda path: ArchiveFormat(FORMAT.kind, (dict,) * FORMAT.version).save(path, {}),
    "no complete run": lambda path: FORMAT.save(path, {}),
    "incomplete": lambda path: FORMAT.save(path, FORMAT.load(path) | {"state": {}}),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_every_command_refuses_a_bad_archive_by_name(corrix, scripted, cause):
    scripted()
    DAMAGE[cause](Path("run/run.archive"))
    before = snapshot("run")
    commands = [["resume"], ["export"], ["compare", "run"], ["eval", "--points=p"]]
    if cause != "incomplete":  # `show` does not read the state of a finished run
        commands.append(["show"])
    for command in commands:
        (message,) = corrix(*command, "run", code=2).err.splitlines()
        assert "run.archive" in message and cause in message
    assert snapshot("run") == before


def test_an_archive_cannot_name_a_file_outside_its_folder(corrix, scripted):
    scripted()
    content = FORMAT.load(Path("run/run.archive"))
    content["source"]["files"]["../stray.csv"] = b"x"
    FORMAT.save(Path("run/run.archive"), content)
    corrix("resume", "run", code=2)
    assert not Path("stray.csv").exists()


def test_overwrite_and_export_remove_only_what_the_run_wrote(corrix, scripted):
    Path("k.csv").write_text("x,k\n0,1\n1,2\n")
    scripted("--set=tables.f=k.csv")
    corrix("export", "run", "--frames=5")
    mine = ["export/solution_0007.vtr", "export/view.pvsm", "inputs/g.csv", "comparison.png"]
    mine += ["frames/notes/a.txt"]
    for name in mine:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text("x,g\n0,5\n1,6\n")
    corrix("export", "run", "--frames=2")
    assert len([*Path("run/export").glob("*.vtr")]) == 3
    scripted("--overwrite", "--set=tables.g=run/inputs/g.csv")
    Path("g.csv").write_text("x,g\n0,7\n1,8\n")
    scripted("--overwrite", "--set=tables.g=g.csv")
    corrix("resume", "run")
    scripted("--overwrite")
    left = {str(path.relative_to("run")): data for path, data in snapshot("run").items()}
    assert {name for name in left if "/" in name} == {name for name in mine if "/" in name}
    assert {left[name] for name in mine} == {b"x,g\n0,5\n1,6\n"}
