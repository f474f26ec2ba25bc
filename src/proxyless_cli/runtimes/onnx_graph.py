"""PyTorch modules to ONNX.

A profile converts a few hundred models, and `torch.onnx.export` takes about a second for each.
The layers of the built-in operations are therefore translated directly from a `torch.fx` trace.
"""

import contextlib
import logging
import operator
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from proxyless_cli.ops.base import Shape
from proxyless_cli.ops.tree import append_channels, take_channels

INPUT, OUTPUT = "input", "logits"
_OPSET = 18

_SIMPLE_LAYERS: dict[type, tuple[str, dict[str, Any]]] = {
    nn.ReLU: ("Relu", {}),
    nn.Hardswish: ("HardSwish", {}),
    nn.Sigmoid: ("Sigmoid", {}),
    nn.Tanh: ("Tanh", {}),
    nn.Hardsigmoid: ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
}


class _NoTranslationError(Exception):
    pass


def _pair(value: Any) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


class _Translator(fx.Interpreter):
    """Runs a trace with the names of ONNX values in place of tensors."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.extra_traceback = False
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _emit(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def call_module(self, target: Any, args: tuple, kwargs: dict) -> str:
        layer: Any = self.fetch_attr(target)
        kind, x = type(layer), args[0]
        if kind in (nn.Identity, nn.Dropout):
            return x
        if kind in _SIMPLE_LAYERS:
            return self._emit(_SIMPLE_LAYERS[kind][0], x, **_SIMPLE_LAYERS[kind][1])
        if kind is nn.SiLU:
            return self._emit("Mul", x, self._emit("Sigmoid", x))
        if kind is nn.ReLU6:
            return self._emit("Clip", x, np.float32(0), np.float32(6))
        if kind is nn.BatchNorm2d and layer.affine and layer.track_running_stats:
            state = layer.weight, layer.bias, layer.running_mean, layer.running_var
            return self._emit("BatchNormalization", x, *state, epsilon=layer.eps)
        if kind is nn.AdaptiveAvgPool2d and layer.output_size == 1:
            return self._emit("GlobalAveragePool", x)
        if kind is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            return self._emit("Flatten", x)
        if kind is nn.Linear and x.startswith("flatten") and layer.bias is not None:
            return self._emit("Gemm", x, layer.weight, layer.bias, transB=1)
        if kind in (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d) and not isinstance(layer.padding, str):
            return self._window(layer, x)
        raise _NoTranslationError

    def _window(self, layer: Any, x: str) -> str:
        window = {
            "kernel_shape": _pair(layer.kernel_size),
            "strides": _pair(layer.stride),
            "pads": _pair(layer.padding) * 2,
        }
        if isinstance(layer, nn.Conv2d) and layer.padding_mode == "zeros":
            weights = [layer.weight] + ([] if layer.bias is None else [layer.bias])
            shape = {"group": layer.groups, "dilations": list(layer.dilation)}
            return self._emit("Conv", x, *weights, **shape, **window)
        if isinstance(layer, nn.MaxPool2d) and layer.dilation == 1:
            return self._emit("MaxPool", x, ceil_mode=layer.ceil_mode, **window)
        if isinstance(layer, nn.AvgPool2d) and layer.divisor_override is None:
            edges = {"ceil_mode": layer.ceil_mode, "count_include_pad": layer.count_include_pad}
            return self._emit("AveragePool", x, **edges, **window)
        raise _NoTranslationError

    def call_function(self, target: Any, args: tuple, kwargs: dict) -> str:
        if target in (operator.add, operator.mul) and all(isinstance(arg, str) for arg in args):
            return self._emit("Add" if target is operator.add else "Mul", *args)
        if target is append_channels:
            return self._emit("Pad", args[0], [0, 0, 0, 0, 0, args[1], 0, 0])
        if target is take_channels:
            return self._emit("Gather", *args, axis=1)
        raise _NoTranslationError

    def call_method(self, target: Any, args: tuple, kwargs: dict) -> str:
        raise _NoTranslationError

    get_attr = call_method


def _fold_norms(traced: fx.GraphModule) -> None:
    modules = dict(traced.named_modules())
    calls = [node for node in traced.graph.nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    for node in calls:
        norm, source = modules[node.target], node.args[0]
        conv = modules.get(source.target) if source.op == "call_module" else None
        if type(norm) is not nn.BatchNorm2d or type(conv) is not nn.Conv2d:
            continue
        if norm.track_running_stats and len(source.users) == uses[source.target] == 1:
            traced.set_submodule(source.target, fuse_conv_bn_eval(conv, norm))
            node.replace_all_uses_with(source)
            traced.graph.erase_node(node)


def _translate(module: nn.Module, shape: Shape) -> onnx.ModelProto:
    try:
        traced = fx.symbolic_trace(module)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise _NoTranslationError from error
    _fold_norms(traced)
    translator = _Translator(traced)
    translator.nodes.append(helper.make_node("Identity", [translator.run(INPUT)], [OUTPUT]))
    with torch.no_grad():
        output_shape = module(torch.zeros(1, *shape)).shape[1:]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sizes])]
        for name, sizes in ((INPUT, shape), (OUTPUT, output_shape))
    )
    graph = helper.make_graph(translator.nodes, "network", inputs, outputs, translator.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="proxyless")


def _export(module: nn.Module, shape: Shape) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.zeros(2, *shape),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        # These hold stack traces, with the paths of this machine.
        del node.metadata_props[:]
    return model


def to_onnx(module: nn.Module, shape: Shape) -> onnx.ModelProto:
    with contextlib.suppress(_NoTranslationError):
        return _translate(module, shape)
    # A plugin's operation may use any layer.
    return _export(module, shape)
