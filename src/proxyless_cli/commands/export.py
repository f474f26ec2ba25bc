"""proxyless export"""

from typing import Any

import numpy as np
import torch

from proxyless_cli import cores
from proxyless_cli.commands.models import open_blueprint, open_model
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.data.augment import Normalizer
from proxyless_cli.errors import UserError
from proxyless_cli.latency.target import ROUNDS, SECONDS, Target
from proxyless_cli.run_files import MODEL_CARD, ONNX
from proxyless_cli.runtimes.onnx_runtime import OnnxRuntime
from proxyless_cli.storage import replacing, write_json
from proxyless_cli.terminal import summarize

# As a share of the largest logit, or absolute where that is below 1.
_TOLERANCE = 1e-3


def execute(run: Run) -> None:
    settings: Any = run.settings
    model = open_model(run, open_blueprint(run))
    target, runtime, size = Target(settings.hardware), OnnxRuntime(), model.card.resolution
    # Noise of several contrasts, so that the check needs none of the user's images.
    noise = np.random.default_rng(0).uniform(-1, 1, (4, size, size, 3)).astype(np.float32)
    pixels = 128 + noise * np.float32([8, 32, 64, 127]).reshape(-1, 1, 1, 1)
    images = Normalizer(model.card, torch.device("cpu"))(torch.from_numpy(pixels)).contiguous()
    with torch.no_grad():
        expected = model.network(images).numpy()
    path = run.folder / ONNX
    with replacing(path) as aside:
        runtime.convert(model.network, model.architecture.input_shape, aside)
        error = float(np.abs(runtime.run(aside, images.numpy()) - expected).max())
        if not error <= _TOLERANCE * max(1.0, np.abs(expected).max()):
            raise UserError(f"The ONNX model differs from PyTorch by {error:.3g}; it is not kept.")
    write_json(run.folder / MODEL_CARD, model.card.document())
    rows = {"Model": shown(path), "Preprocessing": shown(run.folder / MODEL_CARD)}
    rows["Check"] = f"largest difference from PyTorch {error:.1e}"
    measured_ms = None
    if isinstance(target.runtime, OnnxRuntime):
        with cores.alone():
            times = [target.runtime.time(path, SECONDS) for _ in range(ROUNDS)]
        measured_ms = float(np.median(times))
        rows["Latency"] = f"{measured_ms:.3f} ms measured ({target.name})"
    run.finish({"max_abs_error": error, "measured_ms": measured_ms, "hardware": target.name})
    summarize("Export finished", rows)
