"""Refuse a run that cannot fit, before it allocates anything."""

import torch

from pde_core.errors import ProblemError
from pde_core.runtime.machine import memory_bytes


def require_memory(needed: float, device: str, key: str, advice: str) -> None:
    """`needed` is in bytes. It is held against all the memory, not what is free just now."""
    on_gpu = torch.device(device).type == "cuda"
    total = torch.cuda.mem_get_info(device)[1] if on_gpu else memory_bytes()
    if needed > total:
        raise ProblemError(
            f"{key}: this needs about {needed / 1e9:.3g} GB of memory, and there are"
            f" {total / 1e9:.3g}. {advice}"
        )
