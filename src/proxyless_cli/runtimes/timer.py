"""Loads and times model files. It imports nothing of this package, so a board can run its text.

Boards have old Pythons: keep to what 3.9 accepts.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# Each runtime's Python module, and the package that installs it.
PACKAGES = {"onnx": ("onnxruntime", "onnxruntime"), "litert": ("ai_edge_litert", "ai-edge-litert")}
# Starts a reply. A login script may print other lines.
REPLY = "proxyless-reply "
_PREFIX = ".proxyless-models-"


def _load_onnx(model: bytes, threads: int) -> tuple[Callable, list]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    name = given.name
    return lambda images: session.run(None, {name: images})[0], given.shape


def _load_litert(model: bytes, threads: int) -> tuple[Callable, list]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def call(images: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(given["index"], images)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return call, given["shape"].tolist()


def load(runtime: str, model: bytes, threads: int) -> tuple[Callable, list]:
    """A function from inputs to outputs, and the shape of the inputs."""
    return (_load_onnx if runtime == "onnx" else _load_litert)(model, threads)


def warm_median_ms(runtime: str, model: bytes, threads: int, batch: int, seconds: float) -> float:
    call, shape = load(runtime, model, threads)
    images = np.random.default_rng(0).standard_normal((batch, *shape[1:]), dtype=np.float32)
    for duration, least in ((seconds / 3, 3), (seconds, 5)):
        times: list[float] = []
        deadline = time.perf_counter() + duration
        while (start := time.perf_counter()) < deadline or len(times) < least:
            call(images)
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def describe_machine(runtime: str) -> dict[str, Any]:
    linux = Path("/proc/cpuinfo")
    about = linux.read_text() if linux.exists() else ""
    # A Raspberry Pi names the board, and a PC its processor.
    model = re.search(r"^Model\s*: (.+)", about, re.M) or re.search(r"model name\s*: (.+)", about)
    return {
        "name": model[1] if model else platform.processor() or platform.machine(),
        "identity": [platform.node(), platform.system(), os.cpu_count()],
        "version": import_module(PACKAGES[runtime][0]).__version__,
    }


def serve() -> None:
    """Answers requests on standard input. When that closes, the models are deleted."""
    requests = sys.stdin.buffer
    settings = json.loads(requests.readline())
    if cores := settings.pop("cores"):
        os.sched_setaffinity(0, cores)
    print(f"\n{REPLY}{json.dumps(describe_machine(settings['runtime']))}", flush=True)
    for left in Path().glob(f"{_PREFIX}*"):
        # By a board that lost power.
        if time.time() - left.stat().st_mtime > 24 * 3600:
            shutil.rmtree(left, ignore_errors=True)
    # In the home folder, because /tmp is often a board's memory.
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=".") as folder:
        for line in requests:
            request = json.loads(line)
            path = Path(folder, request["name"])
            if request["bytes"]:
                path.write_bytes(requests.read(request["bytes"]))
            ms = warm_median_ms(model=path.read_bytes(), seconds=request["seconds"], **settings)
            print(f"\n{REPLY}{ms}", flush=True)


if __name__ == "__main__":
    serve()
