"""The blocks of the MobileNet family."""

from collections.abc import Iterator

from pydantic import NonNegativeInt
from torch import Tensor, nn

from proxyless_cli.ops.base import AnyOp, Composite, Op, Part, Shape, register_op
from proxyless_cli.ops.primitives import (
    Activation,
    ActivationName,
    Channels,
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
    """Expand to `middle` channels (unless None), depthwise, optional squeeze-excite, project."""

    channels: Channels
    middle: Channels | None
    kernel: Kernel = 3
    stride: Stride = 1
    activation: ActivationName = "relu6"
    squeezed: NonNegativeInt = 0
    eps: Epsilon = MOBILE_EPS

    def steps(self, shape: Shape) -> list[Op]:
        middle = self.middle or shape.channels
        finish = [Norm(self.eps), Activation(self.activation)]
        return [
            *([Convolution(middle), *finish] if self.middle else []),
            Convolution(middle, self.kernel, self.stride, groups=middle),
            *finish,
            *([SqueezeExcite(self.squeezed)] if self.squeezed else []),
            Convolution(self.channels),
            Norm(self.eps),
        ]

    def label(self, shape: Shape) -> str:
        expansion = (self.middle or shape.channels) / shape.channels
        return f"k{self.kernel}e{expansion:.2g}" + ("+se" if self.squeezed else "")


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
