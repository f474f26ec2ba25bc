"""proxyless export"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proxyless_cli.commands.accuracy import Exam, has_images
from proxyless_cli.commands.figures import accuracy_row, measured_if_reachable, open_target
from proxyless_cli.commands.models import Model, open_blueprint, open_model
from proxyless_cli.commands.run import Run, shown
from proxyless_cli.config import TrainerConfig
from proxyless_cli.data.augment import Normalizer
from proxyless_cli.data.dataset import inference_view
from proxyless_cli.data.images import Images
from proxyless_cli.data.pixels import Streamed
from proxyless_cli.data.sources import open_source
from proxyless_cli.data.splits import at_most, make_splits
from proxyless_cli.errors import UserError
from proxyless_cli.latency.target import Target
from proxyless_cli.run_files import MODEL_CARD
from proxyless_cli.runtimes.formats import FORMATS, Format
from proxyless_cli.storage import replacing, write_json
from proxyless_cli.terminal import say, summarize
from proxyless_cli.training.compute import Compute

# As a share of the largest logit, or absolute where that is below 1.
_TOLERANCE = 1e-3
_CALIBRATION_IMAGES = 256
# Points of accuracy that int8 may cost without a warning.
_USUAL_LOSS = 2


class _Exported(nn.Module):
    def __init__(self, call: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__()
        self._call = call

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self._call(images.contiguous().numpy()))


def _inputs(model: Model, pixels: np.ndarray) -> np.ndarray:
    images = Normalizer(model.card, torch.device("cpu"))(torch.from_numpy(pixels))
    return images.contiguous().numpy()


def _noise(model: Model) -> np.ndarray:
    """Of several contrasts, so that the check needs none of the user's images."""
    size = model.card.resolution
    noise = np.random.default_rng(0).uniform(-1, 1, (4, size, size, 3)).astype(np.float32)
    return _inputs(model, 128 + noise * np.float32([8, 32, 64, 127]).reshape(-1, 1, 1, 1))


def _calibration_images(model: Model, train: Images) -> np.ndarray:
    images = at_most(train, _CALIBRATION_IMAGES, seed=0)
    # Shuffled, because LiteRT's calibration weighs the last images most.
    order = np.random.default_rng(0).permutation(len(images))
    return _inputs(model, Streamed(images, inference_view(model.card)).take(order)[0])


@torch.no_grad()
def _difference(model: Model, exported: _Exported, images: np.ndarray) -> tuple[float, float]:
    """The largest one from PyTorch's outputs, and what rounding can explain."""
    expected, actual = (network(torch.from_numpy(images)) for network in (model.network, exported))
    largest = expected.abs().max().item()
    return (actual - expected).abs().max().item(), _TOLERANCE * max(1.0, largest)


def _quantize(run: Run, model: Model, kind: Format, content: bytes) -> tuple[bytes, dict[str, Any]]:
    """The int8 model, with its difference from PyTorch and the accuracies of both."""
    if not has_images(run):
        raise UserError("int8 is calibrated on training images. Add data=folder data.root=FOLDER.")
    config, compute = run.settings.data, Compute(TrainerConfig("cpu"))
    source = open_source(config)
    train, val, test = make_splits(source, config)
    images = _calibration_images(model, train)
    content = kind.quantize(content, images)
    exported = _Exported(kind.load(content))
    figures = {"max_abs_error": _difference(model, exported, images[:16])[0]}
    exam = Exam(model, source.classes, test, val, config.batch_size, compute)
    for prefix, network in (("float32_", model.network), ("", exported)):
        scores = exam.figures(network)
        figures |= {prefix + key: scores[key] for key in ("top1", "val_top1")}
    return content, figures


def _latency(target: Target, kind: Format, precision: str, path: Path) -> tuple[float | None, str]:
    """Measured only on the target's own runtime, so that the figure means what others do."""
    config = target.config
    # A GPU times modules, not files.
    if not target.runtime or "torch" in (config.runtime, kind.name):
        return None, ""
    if (config.runtime, config.precision) == (kind.name, precision):
        with measured_if_reachable():
            (ms,) = target.measure_files([path])
            return ms, f"{ms:.3f} ms measured ({target.name})"
    same = f"hardware.runtime={kind.name} hardware.precision={precision}"
    return None, f"not measured; that needs the device, with {same}"


def execute(run: Run) -> None:
    settings = run.settings
    model = open_model(run, open_blueprint(run))
    target = open_target(run)
    # The built-in phone profiles name no runtime, and their users may lack the extra.
    estimated = target.profile and not target.profile.device.runtime
    kind = FORMATS[settings.format or ("onnx" if estimated else target.config.runtime)]()
    precision = settings.precision or (
        "float32" if kind.name == "torch" else target.config.precision
    )
    shape, batch = model.architecture.input_shape, target.config.batch
    content = kind.convert(model.network, shape, batch, for_int8=precision == "int8")
    error, tolerance = _difference(model, _Exported(kind.load(content)), _noise(model))
    if not error <= tolerance:
        raise UserError(
            f"The {kind.name} model differs from PyTorch by {error:.3g}; it is not kept."
        )
    path = run.folder / kind.file
    figures: dict[str, Any] = {"file": kind.file, "precision": precision, "max_abs_error": error}
    rows = {
        "Model": f"{shown(path)} ({precision})",
        "Preprocessing": shown(run.folder / MODEL_CARD),
    }
    rows["Check"] = f"largest difference from PyTorch {error:.1e}"
    if precision == "int8":
        content, checks = _quantize(run, model, kind, content)
        figures |= checks
        rows["Check"] += f" in float32, {checks['max_abs_error']:.1e} in int8"
        rows["Accuracy in float32"] = accuracy_row(figures, "float32_")
        rows["Accuracy in int8"] = accuracy_row(figures)
    with replacing(path) as aside:
        aside.write_bytes(content)
    write_json(run.folder / MODEL_CARD, model.card.document() | {"layout": kind.layout})
    measured_ms, latency = _latency(target, kind, precision, path)
    rows |= {"Latency": latency} if latency else {}
    run.finish(figures | {"measured_ms": measured_ms, "hardware": target.name})
    summarize("Export finished", rows)
    if precision == "int8" and figures["float32_val_top1"] - figures["val_top1"] > _USUAL_LOSS:
        say("int8 costs this model accuracy on validation images. Consider float32.", "yellow")
