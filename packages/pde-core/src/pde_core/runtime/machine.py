"""The memory and the cores that this process may use: the machine's, or its container's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def memory_bytes() -> int:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    older = zip(_numbers("cpu", "cpu.cfs_quota_us"), _numbers("cpu", "cpu.cfs_period_us"))
    quotas = [*_numbers("", "cpu.max"), *(quota + period for quota, period in older)]
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _numbers(controller: str, name: str) -> Iterator[list[int]]:
    """The file `name` of this process's Linux control group, and of each group above it.

    Version 1 has a tree for each `controller`, and version 2 a single one with no name. Inside a
    container, the root of the tree may be the container's own group.
    """
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                words = _text(_ROOT / "sys/fs/cgroup" / controller / group / name).split()
                if words and words[0] != "max":
                    yield [*map(int, words)]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
