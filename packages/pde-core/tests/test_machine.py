"""A container's limits, from control groups laid out as the kernel documents them."""

import os
import types

import psutil
import pytest

from pde_core import ProblemError
from pde_core.runtime import machine
from pde_core.runtime.memory import require_memory

GB = 10**9
LAYOUTS = {
    "no control groups": (None, {}, 64 * GB, 16),
    "version 2, unlimited": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, 64 * GB, 16),
    "version 2": ("0::/", {"memory.max": 2 * GB, "cpu.max": "150000 100000"}, 2 * GB, 2),
    "version 2, with the limit on a group above": (
        "0::/jobs/7:a",
        {"jobs/memory.max": GB, "jobs/7:a/memory.max": 3 * GB, "jobs/cpu.max": "20000 100000"},
        GB,
        1,
    ),
    "version 1, with the container's group at the root": (
        "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n1:cpuset:/",
        {
            "memory/memory.limit_in_bytes": 4 * GB,
            "cpu/cpu.cfs_quota_us": 300000,
            "cpu/cpu.cfs_period_us": 100000,
        },
        4 * GB,
        3,
    ),
    "version 1, unlimited": (
        "4:memory:/\n2:cpu:/",
        {
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
        64 * GB,
        16,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_holds(layout, tmp_path, monkeypatch):
    groups, files, memory, cores = LAYOUTS[layout]
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=64 * GB))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert (machine.memory_bytes(), machine.cores()) == (memory, cores)
    require_memory(memory, "cpu", "cells", "")
    with pytest.raises(ProblemError, match=f"there are {memory // GB}"):
        require_memory(memory + 1, "cpu", "cells", "")
