"""Model files. Export and profiling both come here, so what was timed is what ships."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from proxyless_cli import run_files
from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Shape
from proxyless_cli.runtimes import timer
from proxyless_cli.runtimes.onnx_graph import INPUT, to_onnx


class Format:
    """Images are NCHW here, whatever `layout` the file takes."""

    name: ClassVar[str]
    runtime: ClassVar[str]
    file: ClassVar[str]
    layout: ClassVar[str] = "NCHW"

    @classmethod
    def is_installed(cls) -> bool:
        return True

    def convert(
        self, module: nn.Module, shape: Shape, batch: int = 1, for_int8: bool = False
    ) -> bytes:
        """`module` is on the CPU, in eval mode, and does not use the training kernels.

        `for_int8` gives the same function, in the form that runs best after `quantize`.
        """
        raise NotImplementedError

    def quantize(self, model: bytes, images: np.ndarray) -> bytes:
        """int8 weights and activations, with ranges from `images`. The ends stay float32."""
        raise UserError(f"format={self.name} has no int8. Use format=onnx or format=litert.")

    def load(self, model: bytes) -> Callable[[np.ndarray], np.ndarray]:
        return timer.load(self.name, model, threads=1)[0]


class Onnx(Format):
    name, runtime, file = "onnx", "ONNX Runtime", run_files.ONNX

    def convert(
        self, module: nn.Module, shape: Shape, batch: int = 1, for_int8: bool = False
    ) -> bytes:
        return to_onnx(module, shape).SerializeToString()

    def quantize(self, model: bytes, images: np.ndarray) -> bytes:
        from onnxruntime.quantization import quantize_static

        feeds = ({INPUT: image[None]} for image in images)
        with tempfile.TemporaryDirectory(prefix="proxyless-") as folder:
            source, result = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(model)
            # It advises folding BatchNorm first, which `convert` has done.
            logging.disable(logging.WARNING)
            try:
                reader = SimpleNamespace(get_next=lambda: next(feeds, None))
                quantize_static(source, result, reader, per_channel=True)
            finally:
                logging.disable(logging.NOTSET)
            return result.read_bytes()


class LiteRt(Format):
    name, runtime, file, layout = "litert", "LiteRT", run_files.LITERT, "NHWC"

    @classmethod
    def is_installed(cls) -> bool:
        return all(map(find_spec, ("ai_edge_litert", "ai_edge_quantizer")))

    def __init__(self) -> None:
        if not self.is_installed():
            raise UserError('LiteRT is an extra. In a clone, run: pip install ".[litert]"')

    def convert(
        self, module: nn.Module, shape: Shape, batch: int = 1, for_int8: bool = False
    ) -> bytes:
        from proxyless_cli.runtimes.litert_graph import to_litert

        return to_litert(to_onnx(module, shape), batch, for_int8)

    @staticmethod
    def _feeds(images: np.ndarray, batch: int) -> np.ndarray:
        """The file's batch size is fixed, so the last batch is filled up with repeats."""
        filled = images[np.arange(-(-len(images) // batch) * batch) % len(images)]
        nhwc = np.ascontiguousarray(filled.transpose(0, 2, 3, 1))
        return nhwc.reshape(-1, batch, *nhwc.shape[1:])

    def quantize(self, model: bytes, images: np.ndarray) -> bytes:
        from ai_edge_quantizer import qtyping, quantizer, recipe

        from proxyless_cli.runtimes.litert_graph import SIGNATURE

        tool = quantizer.Quantizer(bytearray(model), recipe.static_wi8_ai8())
        for end in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
            tool.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
        batch = timer.load(self.name, model, threads=1)[1][0]
        feeds = [{INPUT: feed} for feed in self._feeds(images, batch)]
        with warnings.catch_warnings(action="ignore"):
            ranges = tool.calibrate({SIGNATURE: feeds}, num_threads=1)
            quiet = {"enable_progress_bar": False, "enable_progress_report": False}
            return bytes(tool.quantize(ranges, **quiet).quantized_model)

    def load(self, model: bytes) -> Callable[[np.ndarray], np.ndarray]:
        call, (batch, *_) = timer.load(self.name, model, threads=1)
        return lambda images: np.concatenate([*map(call, self._feeds(images, batch))])[
            : len(images)
        ]


class Torch(Format):
    name, runtime, file = "torch", "PyTorch", run_files.TORCH

    def convert(
        self, module: nn.Module, shape: Shape, batch: int = 1, for_int8: bool = False
    ) -> bytes:
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(module, (torch.zeros(2, *shape),), dynamic_shapes=any_batch)
        for node in program.graph.nodes:
            # These hold the paths of this machine.
            node.meta.pop("stack_trace", None)
        torch.export.save(program, file := io.BytesIO())
        return file.getvalue()

    def load(self, model: bytes) -> Callable[[np.ndarray], np.ndarray]:
        module = torch.export.load(io.BytesIO(model)).module()
        return lambda images: module(torch.from_numpy(images)).detach().numpy()


FORMATS: dict[str, type[Format]] = {kind.name: kind for kind in (Onnx, LiteRt, Torch)}
