"""Stages of MBConv slots on a MobileNetV2 backbone."""

from typing import Any

from proxyless_cli.config import MobileSpaceConfig
from proxyless_cli.ops.base import Op, Shape, parse_op
from proxyless_cli.ops.choice import Choice
from proxyless_cli.ops.mobile import ConvBlock, MBConv, expanded, round_channels
from proxyless_cli.ops.primitives import Classifier


def mobilenet_layers(config: MobileSpaceConfig, classes: int, resolution: int) -> list[Op]:
    def scaled(channels: int) -> int:
        multiplier = config.width_multiplier
        return channels if multiplier == 1 else round_channels(channels * multiplier)

    activation: Any = config.activation
    layers: list[Op] = [ConvBlock(scaled(config.stem), 3, config.stem_stride, activation)]
    if config.first_block:
        layers.append(MBConv(scaled(config.first_block), None, activation=activation))
    shape = Shape(3, resolution, resolution)
    for layer in layers:
        shape = layer.output_shape(shape)
    for width, depth, stride in zip(config.widths, config.depths, config.strides, strict=True):
        for position in range(depth):
            layers.append(_slot(config, shape, scaled(width), 1 if position else stride))
            shape = layers[-1].output_shape(shape)
    return [*layers, ConvBlock(config.head, activation=activation), Classifier(classes)]


def _slot(config: MobileSpaceConfig, shape: Shape, channels: int, stride: int) -> Choice:
    activation: Any = config.activation
    candidates: list[Op | None] = [
        MBConv(channels, expanded(shape, expansion), kernel, stride, activation)
        for kernel in config.kernels
        for expansion in config.expansions
    ]
    for extra in config.extra:
        placed = extra | {"channels": channels, "stride": stride} if type(extra) is dict else extra
        candidates.append(parse_op(placed))
    residual = stride == 1 and channels == shape.channels
    if residual and config.skip:
        candidates.append(None)
    return Choice(tuple(dict.fromkeys(candidates)), residual)
