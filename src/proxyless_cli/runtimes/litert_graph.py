"""An ONNX graph restated as a channels-last LiteRT model.

Going through ONNX keeps one translation of PyTorch's layers. It also takes milliseconds, where
Google's converter takes seconds for each of a profile's few hundred models.
"""

import math
from collections import defaultdict
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from proxyless_cli.errors import UserError
from proxyless_cli.runtimes.onnx_graph import INPUT, OUTPUT

SIGNATURE = "serving_default"
_Fused = schema.ActivationFunctionType
_PLAIN = {"HardSwish": "HARD_SWISH", "Sigmoid": "LOGISTIC", "Tanh": "TANH"}


def _channels_last(sizes: Any) -> list[int]:
    return [sizes[0], *sizes[2:], sizes[1]]


def _unsupported(what: str) -> UserError:
    return UserError(f"LiteRT export has no translation for {what}. Use ONNX for this network.")


class _Writer:
    """Tensors go by their ONNX names."""

    def __init__(self, graph: onnx.GraphProto, for_int8: bool) -> None:
        self._for_int8 = for_int8
        self._constants = {item.name: numpy_helper.to_array(item) for item in graph.initializer}
        self._shapes = {
            value.name: _channels_last([size.dim_value for size in sizes])
            for value in (*graph.input, *graph.value_info, *graph.output)
            if len(sizes := value.type.tensor_type.shape.dim) > 1
        }
        self._readers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self._model = schema.ModelT(version=3, buffers=[schema.BufferT()])
        self._graph = schema.SubGraphT(name="main", tensors=[], operators=[])
        self._codes: dict[str, int] = {}
        self._tensors = {INPUT: self._tensor(INPUT, self._shapes[INPUT])}
        for node in graph.node:
            # An activation that was fused into the node before it has its tensor already.
            if node.output[0] not in self._tensors:
                self._translate(node)

    def _tensor(self, name: str, shape: Any, **fields: Any) -> int:
        self._graph.tensors.append(schema.TensorT(list(shape), name=name, **fields))
        return len(self._graph.tensors) - 1

    def _constant(self, values: Any, whole: bool = False) -> int:
        array = np.asarray(values, np.int32 if whole else np.float32)
        self._model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        number = len(self._model.buffers) - 1
        kind = schema.TensorType.INT32 if whole else schema.TensorType.FLOAT32
        return self._tensor(f"constant_{number}", array.shape, type=kind, buffer=number)

    def _emit(self, code: str, inputs: list[int], shape: list[int], options: Any = None) -> int:
        output = self._tensor(f"{code.lower()}_{len(self._graph.operators)}", shape)
        operator = schema.OperatorT(
            self._codes.setdefault(code, len(self._codes)), inputs, [output]
        )
        if options:
            kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptionsType, operator.builtinOptions = kind, options
        self._graph.operators.append(operator)
        return output

    def _clamp(self, node: onnx.NodeProto) -> str | None:
        bounds = [self._constants.get(name) for name in node.input[1:]]
        is_relu6 = node.op_type == "Clip" and bounds == [0, 6]
        return "RELU" if node.op_type == "Relu" else "RELU6" if is_relu6 else None

    def _emit_fused(self, node: onnx.NodeProto, code: str, inputs: list[int], options: Any) -> int:
        """Takes in a ReLU that follows, so that int8 spends no range on what that removes."""
        readers = self._readers[node.output[0]]
        clamp = self._clamp(readers[0]) if len(readers) == 1 else None
        options.fusedActivationFunction = getattr(_Fused, clamp or "NONE")
        output = self._emit(code, inputs, self._shapes[node.output[0]], options)
        if clamp:
            self._tensors[readers[0].output[0]] = output
        return output

    def _pad(self, x: int, before: list[int], after: list[int]) -> int:
        sizes = zip(self._graph.tensors[x].shape, before, after, strict=True)
        widths = self._constant(np.transpose([before, after]), whole=True)
        return self._emit("PAD", [x, widths], list(map(sum, sizes)))

    def _conv(self, node: onnx.NodeProto, x: int, given: dict[str, Any]) -> int:
        weights, *bias = (self._constants[name] for name in node.input[1:])
        (top, left, bottom, right), strides = given["pads"], given["strides"]
        reach = np.subtract(weights.shape[2:], 1) * given["dilations"]
        # With a stride, SAME pads less at the start than PyTorch does.
        same = strides == [1, 1] and [2 * top, 2 * left] == [2 * bottom, 2 * right] == [*reach]
        if any(given["pads"]) and not same:
            x = self._pad(x, [0, top, left, 0], [0, bottom, right, 0])
        if given["group"] == len(weights) > 1 == weights.shape[1]:
            code, options = "DEPTHWISE_CONV_2D", schema.DepthwiseConv2DOptionsT(depthMultiplier=1)
            kernel = weights.transpose(1, 2, 3, 0)
        else:
            code, options, kernel = (
                "CONV_2D",
                schema.Conv2DOptionsT(),
                weights.transpose(0, 2, 3, 1),
            )
        options.padding = schema.Padding.SAME if same else schema.Padding.VALID
        options.strideH, options.strideW = strides
        options.dilationHFactor, options.dilationWFactor = given["dilations"]
        constants = map(self._constant, [kernel, *(bias or [np.zeros(len(weights))])])
        return self._emit_fused(node, code, [x, *constants], options)

    def _pool(self, node: onnx.NodeProto, x: int, given: dict[str, Any]) -> int:
        def pool(x: int, size: int, stride: int) -> int:
            code = "MAX_POOL_2D" if node.op_type == "MaxPool" else "AVERAGE_POOL_2D"
            batch, *sides, channels = self._graph.tensors[x].shape
            shape = [batch, *(math.ceil(side / stride) for side in sides), channels]
            options = schema.Pool2DOptionsT(schema.Padding.SAME, stride, stride, size, size)
            return self._emit(code, [x], shape, options)

        (size, *_), (stride, *_) = given["kernel_shape"], given["strides"]
        square = given["kernel_shape"] + given["strides"] == [size, size, stride, stride]
        side = self._graph.tensors[x].shape[1]
        centred = square and size % 2 and given["pads"] == [size // 2] * 4
        if centred and not given.get("count_include_pad"):
            # Every window, then every `stride`th of them.
            x = pool(x, size, 1)
            return x if stride == 1 else pool(x, 1, stride)
        # SAME splits its padding between both edges, unless there is only one pixel of it.
        tiles = square and size == stride and not any(given["pads"])
        if tiles and -side % size <= given.get("ceil_mode", 0):
            return pool(x, size, stride)
        raise _unsupported(f"this {node.op_type} window: {given}")

    def _norm(self, node: onnx.NodeProto, x: int, given: dict[str, Any]) -> int:
        weight, bias, mean, variance = (self._constants[name] for name in node.input[1:])
        scale = weight / np.sqrt(variance + given["epsilon"])
        shape = self._shapes[node.output[0]]
        x = self._emit("MUL", [x, self._constant(scale)], shape, schema.MulOptionsT())
        inputs = [x, self._constant(bias - mean * scale)]
        return self._emit_fused(node, "ADD", inputs, schema.AddOptionsT())

    def _hard_sigmoid(self, x: int, shape: list[int]) -> int:
        x = self._emit("ADD", [x, self._constant([3])], shape, schema.AddOptionsT(_Fused.RELU6))
        return self._emit("MUL", [x, self._constant([1 / 6])], shape, schema.MulOptionsT())

    def _translate(self, node: onnx.NodeProto) -> None:
        kind, name = node.op_type, node.output[0]
        if node.input[0] not in self._tensors or name not in self._shapes:
            raise _unsupported(f"this use of {kind}")
        x, shape = self._tensors[node.input[0]], self._shapes[name]
        given = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        constants = [self._constants.get(name) for name in node.input[1:]]
        first: Any = constants[0] if constants else None
        source = self._graph.tensors[x].shape
        if kind == "Identity":
            y = x
        elif kind == "Conv":
            y = self._conv(node, x, given)
        elif kind in ("MaxPool", "AveragePool"):
            y = self._pool(node, x, given)
        elif kind == "BatchNormalization":
            y = self._norm(node, x, given)
        elif kind == "HardSwish" and self._for_int8:
            # LiteRT's own int8 hard-swish can take longer than all the convolutions together.
            y = self._emit("MUL", [x, self._hard_sigmoid(x, shape)], shape, schema.MulOptionsT())
        elif code := self._clamp(node) or _PLAIN.get(kind):
            y = self._emit(code, [x], shape)
        elif kind == "HardSigmoid" and np.allclose([given["alpha"], given["beta"]], [1 / 6, 0.5]):
            y = self._hard_sigmoid(x, shape)
        elif kind in ("Add", "Mul") and node.input[1] in self._tensors:
            options = getattr(schema, f"{kind}OptionsT")()
            y = self._emit_fused(node, kind.upper(), [x, self._tensors[node.input[1]]], options)
        elif kind == "GlobalAveragePool":
            axes = self._constant([1, 2], whole=True)
            y = self._emit("MEAN", [x, axes], shape, schema.ReducerOptionsT(keepDims=True))
        elif kind == "Flatten" and source[1:3] == [1, 1]:
            y = self._emit("RESHAPE", [x, self._constant([-1, shape[1]], whole=True)], shape)
        elif kind == "Gemm" and given.get("transB"):
            inputs = [x, *map(self._constant, constants)]
            y = self._emit_fused(node, "FULLY_CONNECTED", inputs, schema.FullyConnectedOptionsT())
        elif (
            kind == "Pad" and len(constants) == 1 and given.get("mode", b"constant") == b"constant"
        ):
            y = self._pad(x, _channels_last(first[:4].tolist()), _channels_last(first[4:].tolist()))
        elif kind == "Gather" and given["axis"] == 1 and len(shape) == 4:
            inputs = [x, self._constant(first, whole=True)]
            y = self._emit("GATHER", inputs, shape, schema.GatherOptionsT(axis=3))
        else:
            raise _unsupported(f"this use of {kind}")
        self._tensors[name] = y

    def serialize(self) -> bytes:
        model, graph = self._model, self._graph
        graph.inputs, graph.outputs = [self._tensors[INPUT]], [self._tensors[OUTPUT]]
        graph.tensors[self._tensors[OUTPUT]].name = OUTPUT
        ends = ([schema.TensorMapT(name, self._tensors[name])] for name in (INPUT, OUTPUT))
        model.subgraphs, model.signatureDefs = [graph], [schema.SignatureDefT(*ends, SIGNATURE)]
        codes = (getattr(schema.BuiltinOperator, code) for code in self._codes)
        model.operatorCodes = [schema.OperatorCodeT(code, builtinCode=code) for code in codes]
        builder = flatbuffers.Builder(sum(len(b.data) + 256 for b in model.buffers[1:]) + 2**16)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def to_litert(model: onnx.ModelProto, batch: int, for_int8: bool) -> bytes:
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    del model.graph.value_info[:]
    return _Writer(onnx.shape_inference.infer_shapes(model).graph, for_int8).serialize()
