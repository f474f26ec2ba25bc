"""Operations of one layer, or one layer with its BatchNorm and activation."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from torch import Tensor, nn

from proxyless_cli.ops.base import Op, Part, Shape, register_op


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel size must be odd")
    return size


Channels = Annotated[int, Field(gt=0, le=1_000_000)]
Kernel = Annotated[int, Field(gt=0, le=63), AfterValidator(_odd)]
Stride = Annotated[int, Field(gt=0, le=64)]
Epsilon = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
ActivationName = Literal["relu", "relu6", "hardswish"]

_ACTIVATIONS = {"relu": nn.ReLU, "relu6": nn.ReLU6, "hardswish": nn.Hardswish}


class Primitive(Op):
    """One layer, whose settings are too many for a label."""

    def label(self, shape: Shape) -> str:
        return self.name


class ShapePreserving(Primitive):
    def output_shape(self, shape: Shape) -> Shape:
        return shape


@register_op("identity")
class Identity(ShapePreserving):
    def layers(self, shape: Shape) -> list[nn.Module]:
        return []

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield from ()

    def label(self, shape: Shape) -> str:
        return "skip"


@register_op("norm")
class Norm(ShapePreserving):
    """BatchNorm. It has no part in latency of its own: export folds it into a convolution."""

    eps: Epsilon = 1e-5

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [nn.BatchNorm2d(shape.channels, eps=self.eps)]

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield Part("elementwise", 0, 0, params=2 * shape.channels)


@register_op("activation")
class Activation(ShapePreserving):
    function: ActivationName

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [_ACTIVATIONS[self.function](inplace=True)]

    def parts(self, shape: Shape) -> Iterator[Part]:
        # Runtimes fuse a clamp into the layer before it, but not hard-swish.
        if self.function == "hardswish":
            yield Part("hardswish", shape.size, shape.size)


@register_op("convolution")
class Convolution(Primitive):
    channels: Channels
    kernel: Kernel = 1
    stride: Stride = 1
    groups: Channels = 1
    dilation: Stride = 1
    bias: bool = False

    def layers(self, shape: Shape) -> list[nn.Module]:
        padding = self.kernel // 2 * self.dilation
        geometry = self.kernel, self.stride, padding, self.dilation
        return [nn.Conv2d(shape.channels, self.channels, *geometry, self.groups, self.bias)]

    def output_shape(self, shape: Shape) -> Shape:
        if shape.channels % self.groups or self.channels % self.groups:
            raise ValueError(
                f"{self.groups} groups do not divide the channels of {self} on {shape}"
            )
        return shape.strided(self.stride, self.channels)

    def parts(self, shape: Shape) -> Iterator[Part]:
        kind = "pointwise" if self.kernel == 1 else "dense"
        if self.groups == shape.channels > 1:
            kind = f"depthwise{self.kernel}"
        fan_in = shape.channels // self.groups * self.kernel**2
        outputs = self.output_shape(shape).size
        yield Part(
            kind, shape.size, outputs, outputs * fan_in, self.channels * (fan_in + self.bias)
        )


@register_op("pool")
class Pool(Op):
    """Odd windows are centred; the padding is not counted in an average."""

    kind: Literal["avg", "max"]
    kernel: Stride = 3
    stride: Stride = 1

    def __post_init__(self) -> None:
        if self.kernel % 2 == 0 and self.kernel != self.stride:
            raise ValueError("an even pooling window must equal its stride")

    def layers(self, shape: Shape) -> list[nn.Module]:
        odd = self.kernel % 2 == 1
        window = self.kernel, self.stride, self.kernel // 2 if odd else 0
        if self.kind == "max":
            return [nn.MaxPool2d(*window, ceil_mode=not odd)]
        return [nn.AvgPool2d(*window, ceil_mode=not odd, count_include_pad=False)]

    def output_shape(self, shape: Shape) -> Shape:
        return shape.strided(self.stride)

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield Part(f"{self.kind}_pool", shape.size, self.output_shape(shape).size)

    def label(self, shape: Shape) -> str:
        return f"{self.kind}{self.kernel}"


@register_op("global_pool")
class GlobalPool(Primitive):
    def layers(self, shape: Shape) -> list[nn.Module]:
        return [nn.AdaptiveAvgPool2d(1)]

    def output_shape(self, shape: Shape) -> Shape:
        return Shape(shape.channels, 1, 1)

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield Part("elementwise", shape.size, shape.channels)


@register_op("classifier")
class Classifier(Primitive):
    """Global average pooling, dropout and a linear layer."""

    classes: Channels
    dropout: Probability = 0.0

    def layers(self, shape: Shape) -> list[nn.Module]:
        linear = nn.Linear(shape.channels, self.classes)
        return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(self.dropout), linear]

    def output_shape(self, shape: Shape) -> Shape:
        return Shape(self.classes, 1, 1)

    def parts(self, shape: Shape) -> Iterator[Part]:
        weights = shape.channels * self.classes
        yield Part("linear", shape.size, self.classes, weights, weights + self.classes)


class Gate(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


@register_op("squeeze_excite")
class SqueezeExcite(ShapePreserving):
    squeezed: Channels

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [Gate(shape.channels, self.squeezed)]

    def parts(self, shape: Shape) -> Iterator[Part]:
        weights = 2 * shape.channels * self.squeezed
        biases = shape.channels + self.squeezed
        yield Part("squeeze_excite", shape.size, shape.size, weights, weights + biases)
