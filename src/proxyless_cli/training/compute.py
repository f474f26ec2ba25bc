"""Where a run computes, and the settings that make that fast."""

import ctypes
import mmap
import os
import platform
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from proxyless_cli import team
from proxyless_cli.config import TrainerConfig
from proxyless_cli.errors import UserError
from proxyless_cli.ops.chain import use_kernels

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MADV_HUGEPAGE = 14
_HEAP_BYTES = 8 * 2**30
_Module = TypeVar("_Module", bound=nn.Module)


@cache
def _tune_allocator() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # By default glibc unmaps each large tensor, and the next step faults its pages in again.
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Grow the heap without touching it, and ask for huge pages wherever it is touched later.
    size = ctypes.c_size_t(min(_HEAP_BYTES, mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES") // 4))
    libc.malloc.restype = ctypes.c_void_p
    if address := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(address & -mmap.PAGESIZE), size, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))


class Compute:
    def __init__(self, config: TrainerConfig) -> None:
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        name = config.accelerator
        if name == "auto":
            name = next(name for name, present in available.items() if present)
        if not available[name]:
            raise UserError(f"PyTorch finds no {name} device here. Use trainer.accelerator=cpu.")
        if config.precision == "bf16" and name != "cuda":
            raise UserError("trainer.precision=bf16 needs CUDA; elsewhere it is slower.")
        local_processes = max(config.processes, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        if name == "cuda" and local_processes > torch.cuda.device_count():
            raise UserError(
                f"This machine can run at most {torch.cuda.device_count()} processes, one a GPU."
            )
        if name == "mps" and team.size() > 1:
            raise UserError("MPS trains in one process. Use trainer.processes=1.")
        self.config, self.device = config, torch.device(name)
        self.uses_kernels = config.kernels and name == "cpu"
        if name == "cpu":
            _tune_allocator()

    def prepare(self, network: _Module) -> _Module:
        network.to(self.device, memory_format=torch.channels_last)
        use_kernels(network, self.uses_kernels)
        return network

    def autocast(self) -> AbstractContextManager:
        enabled = self.config.precision == "bf16"
        return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled)
