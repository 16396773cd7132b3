"""Under `torchrun`: the first process runs the command, and the others step its run with it.

Only the first reads files or writes the folder, so the machines need share no disk.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import torch
from torch import distributed

from corrix.runs.folder import Folder
from corrix.runs.job import Job, reopen
from corrix.runs.layout import ARCHIVE, FRAMES
from corrix.runs.signals import deferred_signals
from pde_core import Diverged, ProblemError
from pde_core.ranks import Ranks


def run_shared(command: Callable[[], int]) -> int:
    """Join the group that torchrun's variables describe. Each process takes a GPU of its own."""
    # Optimizers import this, and its default arguments would keep the group's threads alive to
    # the very end, where they abort the process.
    import_module("torch.distributed.nn")
    if count := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % count)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if count else "gloo")
    del os.environ["TORCHELASTIC_RUN_ID"]  # commands that this one starts are not of the group
    ranks, status = Ranks.of_group(), 0
    if ranks.index:
        # torchrun signals every process. These must last until the first has ended its step.
        with suppress(KeyboardInterrupt, SystemExit), deferred_signals():
            _follow(ranks)
    else:
        status = command()
        ranks.told(None)
    distributed.destroy_process_group()
    return status


def invite(job: Job, ranks: Ranks) -> None:
    """Send the others what they need to stand where `job` does. Its archive is up to date."""
    if ranks.count > 1:
        paths = [job.folder / ARCHIVE, *(job.folder / FRAMES).glob("*.frame")]
        ranks.told({path.relative_to(job.folder.path): path.read_bytes() for path in paths})
        ranks.told(str(job.problem.settings[job.method.tables[0]].get("device", "cpu")))


def _follow(ranks: Ranks) -> None:
    """Take each step that the first process announces, until it announces None."""
    files: dict[Path, bytes] | None = ranks.told(None)
    if files is None:
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, FRAMES).mkdir()
        for name, data in files.items():
            Path(scratch, name).write_bytes(data)
        run = reopen(Folder(Path(scratch)), ranks.told("")).run
        torch.set_num_threads(run.threads)
        spent: float | None = 0.0
        while (spent := ranks.told(spent)) is not None:
            with suppress(Diverged, ProblemError):  # the first process meets it too, and reports it
                run.step(spent)
