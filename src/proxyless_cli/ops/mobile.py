"""The blocks of the MobileNet family."""

from collections.abc import Iterator
from typing import Any

from pydantic import NonNegativeInt
from torch import Tensor, nn

from proxyless_cli.ops.base import AnyOp, Composite, Op, Part, Shape, register_op
from proxyless_cli.ops.primitives import (
    Activation,
    ActivationName,
    Channels,
    Classifier,
    Convolution,
    Epsilon,
    Kernel,
    Norm,
    SqueezeExcite,
    Stride,
)

MOBILE_EPS = 1e-3


def round_channels(channels: float) -> int:
    """MobileNet's rule: the nearest multiple of 8 that loses at most a tenth."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


@register_op("conv")
class ConvBlock(Composite):
    """A convolution, then BatchNorm unless `eps` is None, then an activation."""

    channels: Channels
    kernel: Kernel = 1
    stride: Stride = 1
    activation: ActivationName | None = "relu6"
    eps: Epsilon | None = MOBILE_EPS
    bias: bool = False

    def steps(self, shape: Shape) -> list[Op]:
        return [
            Convolution(self.channels, self.kernel, self.stride, bias=self.bias),
            *([Norm(self.eps)] if self.eps else []),
            *([Activation(self.activation)] if self.activation else []),
        ]

    def label(self, shape: Shape) -> str:
        return f"conv{self.kernel}"


@register_op("mbconv")
class MBConv(Composite):
    """Expand to `middle` channels, depthwise of `kernel`, squeeze-excite, project.

    None or 0 leaves a layer out. MobileNetV4 puts a depthwise of `first_kernel` before them all.
    """

    channels: Channels
    middle: Channels | None
    kernel: Kernel | None = 3
    stride: Stride = 1
    activation: ActivationName = "relu6"
    squeezed: NonNegativeInt = 0
    eps: Epsilon = MOBILE_EPS
    first_kernel: Kernel | None = None

    def steps(self, shape: Shape) -> list[Op]:
        middle, norm = self.middle or shape.channels, Norm(self.eps)
        steps: list[Op] = []
        if self.first_kernel:
            steps += [Convolution(shape.channels, self.first_kernel, groups=shape.channels), norm]
        if self.middle:
            steps += [Convolution(middle), norm, Activation(self.activation)]
        if self.kernel:
            depthwise = Convolution(middle, self.kernel, self.stride, groups=middle)
            steps += [depthwise, norm, Activation(self.activation)]
        if self.squeezed:
            steps.append(SqueezeExcite(self.squeezed))
        return [*steps, Convolution(self.channels, stride=1 if self.kernel else self.stride), norm]

    def label(self, shape: Shape) -> str:
        expansion = (self.middle or shape.channels) / shape.channels
        parts = {"d": self.first_kernel, "k": self.kernel, "e": f"{expansion:.2g}"}
        return "".join(f"{key}{v}" for key, v in parts.items() if v) + "+se" * bool(self.squeezed)


@register_op("head")
class Head(Composite, Classifier):
    """A classifier with a 1x1 convolution before it, so that a slot can choose that width."""

    hidden: Channels = 192
    activation: ActivationName = "relu6"
    eps: Epsilon = MOBILE_EPS

    def steps(self, shape: Shape) -> list[Op]:
        conv = ConvBlock(self.hidden, activation=self.activation, eps=self.eps)
        return [conv, Classifier(self.classes, self.dropout)]

    def label(self, shape: Shape) -> str:
        return f"head{self.hidden}"


def expanded(shape: Shape, expansion: float) -> int | None:
    """`MBConv.middle` for an expansion ratio. A ratio of 1 has no expanding layer."""
    return None if expansion == 1 else max(1, round(shape.channels * expansion))


class AddInput(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + x


@register_op("residual")
class Residual(Op):
    branch: AnyOp

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [AddInput(self.branch.build(shape))]

    def output_shape(self, shape: Shape) -> Shape:
        if (result := self.branch.output_shape(shape)) != shape:
            raise ValueError(f"a residual branch must keep its shape, but {shape} becomes {result}")
        return shape

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield from self.branch.parts(shape)
        yield Part("elementwise", shape.size, shape.size)

    def label(self, shape: Shape) -> str:
        return self.branch.label(shape)


def without_residual(op: Op) -> Any:
    return op.branch if isinstance(op, Residual) else op
