"""PyTorch on this machine's CUDA device, in CUDA graphs."""

import copy
import platform
import statistics
import time
from pathlib import Path

import torch
from torch import nn

from proxyless_cli.config import HardwareConfig
from proxyless_cli.ops.base import Shape
from proxyless_cli.runtimes.runtime import Runtime

# Calls in one CUDA graph. Timed one by one, small blocks would show only the cost of launching.
_REPEATS = 10


class Cuda(Runtime):
    def __init__(self, config: HardwareConfig) -> None:
        super().__init__(config)
        self._modules: dict[Path, tuple[nn.Module, Shape]] = {}
        version = f"{torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
        self.device = self._device(torch.cuda.get_device_name(), platform.node(), version)

    def convert(self, module: nn.Module, shape: Shape, path: Path) -> None:
        """Nothing is written: the module itself is what runs."""
        self._modules = {
            key: kept for key, kept in self._modules.items() if key.parent == path.parent
        }
        self._modules[path] = module, shape

    @torch.no_grad()
    def time(self, path: Path, seconds: float) -> float:
        kept, shape = self._modules[path]
        module = copy.deepcopy(kept).to("cuda", memory_format=torch.channels_last)
        images = torch.randn(self.config.batch, *shape, device="cuda")
        images = images.contiguous(memory_format=torch.channels_last)
        # Lazy set-up must happen before the capture, and off the default stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                module(images)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(_REPEATS):
                module(images)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(times) < 4:
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / _REPEATS)
        return statistics.median(times[1:])
