"""Where a run computes, and the settings that make that fast."""

import ctypes
import platform
from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import nn

from proxyless_cli.config import TrainerConfig
from proxyless_cli.errors import UserError
from proxyless_cli.ops.chain import use_kernels

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_Module = TypeVar("_Module", bound=nn.Module)


def _keep_freed_memory() -> None:
    """By default glibc unmaps each large tensor, and the next step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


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
        self.config, self.device = config, torch.device(name)
        if name == "cpu":
            _keep_freed_memory()

    def prepare(self, network: _Module) -> _Module:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        use_kernels(network, self.config.kernels and self.device.type == "cpu")
        return network

    def autocast(self) -> AbstractContextManager:
        enabled = self.config.precision == "bf16"
        return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled)
