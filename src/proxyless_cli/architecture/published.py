"""The networks of the ProxylessNAS paper, and MobileNetV2 (Sandler et al., 2018)."""

from typing import NamedTuple

from proxyless_cli.architecture.network import DEFAULT_RESOLUTION, Architecture
from proxyless_cli.ops.base import Op, Shape
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual, expanded, round_channels
from proxyless_cli.ops.primitives import Classifier


class _Plan(NamedTuple):
    widths: tuple[int, ...]  # the stem, seven stages, the head
    stages: str  # "/" ends a stage; "53" is an MBConv of kernel 5 and expansion 3


_MOBILE = "31 / 53 33 / 73 33 53 53 / 76 53 53 53 / 56 53 53 53 / 76 76 73 73 / 76"
PUBLISHED = {
    "proxyless_mobile": _Plan((32, 16, 32, 40, 80, 96, 192, 320, 1280), _MOBILE),
    "proxyless_mobile_14": _Plan((48, 24, 40, 56, 112, 136, 256, 448, 1792), _MOBILE),
    "proxyless_gpu": _Plan(
        (40, 24, 32, 56, 112, 128, 256, 432, 1728),
        "31 / 53 / 73 33 / 76 53 / 56 33 53 / 76 76 76 56 / 76",
    ),
    "proxyless_cpu": _Plan(
        (40, 24, 32, 48, 88, 104, 216, 360, 1432),
        "31 / 36 33 33 33 / 36 33 33 53 / 36 33 / 56 33 33 33 / 56 53 53 33 / 56",
    ),
    "mobilenet_v2": _Plan(
        (32, 16, 24, 32, 64, 96, 160, 320, 1280),
        "31 / 36 36 / 36 36 36 / 36 36 36 36 / 36 36 36 / 36 36 36 / 36",
    ),
}

_STRIDES = (2, 1, 2, 2, 2, 1, 2, 1)
# Five halvings would shrink a small image to a single pixel.
_SMALL_IMAGE = 48
_SMALL_IMAGE_STRIDES = (1, 1, 2, 1, 2, 1, 2, 1)


def published_network(
    name: str, classes: int = 1000, resolution: int = DEFAULT_RESOLUTION, width: float = 1.0
) -> Architecture:
    plan = PUBLISHED[name]
    stem, *widths = (round_channels(channels * width) for channels in plan.widths[:-1])
    stem_stride, *strides = _STRIDES if resolution > _SMALL_IMAGE else _SMALL_IMAGE_STRIDES
    layers: list[Op] = [ConvBlock(stem, 3, stem_stride)]
    shape = Shape(stem, 1, 1)
    for stage, channels, stride in zip(plan.stages.split("/"), widths, strides, strict=True):
        for position, (kernel, expansion) in enumerate(tuple(map(int, b)) for b in stage.split()):
            block = MBConv(channels, expanded(shape, expansion), kernel, 1 if position else stride)
            layers.append(Residual(block) if position else block)
            shape = Shape(channels, 1, 1)
    # MobileNetV2's rule: a narrower network keeps the full head.
    head = round_channels(plan.widths[-1] * max(1.0, width))
    return Architecture((*layers, ConvBlock(head), Classifier(classes)), resolution)
