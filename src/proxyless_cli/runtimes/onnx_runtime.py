"""ONNX Runtime on this machine's CPU."""

import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

from proxyless_cli.ops.base import Shape
from proxyless_cli.runtimes.onnx_graph import INPUT, to_onnx
from proxyless_cli.runtimes.runtime import Device, machine_id


def _call_times(call: Callable[[], object], seconds: float, least: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < least:
        call()
        times.append(time.perf_counter() - start)
    return times


def _processor_name() -> str:
    linux = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", linux.read_text() if linux.exists() else "")
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


class OnnxRuntime:
    def __init__(self, threads: int = 1, batch: int = 1) -> None:
        self.threads, self.batch = threads, batch
        self.device = Device(
            name=_processor_name(),
            machine=machine_id(),
            runtime="ONNX Runtime",
            runtime_version=onnxruntime.__version__,
            threads=threads,
            batch=batch,
            precision="float32",
        )

    def convert(self, module: nn.Module, shape: Shape, path: Path) -> None:
        path.write_bytes(to_onnx(module, shape).SerializeToString())

    def _load(self, path: Path) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        return onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])

    def run(self, path: Path, images: np.ndarray) -> np.ndarray:
        return self._load(path).run(None, {INPUT: images})[0]

    def time(self, path: Path, seconds: float) -> float:
        session = self._load(path)
        shape = self.batch, *session.get_inputs()[0].shape[1:]
        feed = {INPUT: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}
        _call_times(lambda: session.run(None, feed), seconds / 3, least=3)
        return 1000 * statistics.median(_call_times(lambda: session.run(None, feed), seconds, 5))
