"""PyramidNet blocks with a tree cell. Layers here are pre-activation: BatchNorm, ReLU, weight."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, fx, nn
from torch.nn import functional

from proxyless_cli.ops.base import AnyOp, Block, Composite, Op, Part, Shape, register_op
from proxyless_cli.ops.primitives import (
    Activation,
    Channels,
    Convolution,
    Identity,
    Kernel,
    Norm,
    Pool,
    Stride,
)

EDGES = 12
_PRE_ACTIVATION = [Norm(), Activation("relu")]


@register_op("sequence")
class Sequence(Composite):
    ops: tuple[AnyOp, ...]

    def steps(self, shape: Shape) -> list[Op]:
        return list(self.ops)

    def label(self, shape: Shape) -> str:
        return self.ops[0].label(shape) if self.ops else "skip"


@register_op("separable")
class Separable(Composite):
    kernel: Kernel
    dilation: Stride = 1

    def steps(self, shape: Shape) -> list[Op]:
        width = shape.channels
        depthwise = Convolution(width, self.kernel, groups=width, dilation=self.dilation)
        return [*_PRE_ACTIVATION, depthwise, Convolution(width)]

    def label(self, shape: Shape) -> str:
        return f"{'dil' if self.dilation > 1 else 'sep'}{self.kernel}"


class DropPath(nn.Module):
    """Zeroes a branch for whole images while training. The trainer sets the rate."""

    rate = 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        kept = x.new_empty(len(x), 1, 1, 1).bernoulli_(1 - self.rate)
        return x * (kept / (1 - self.rate))


@fx.wrap
def take_channels(x: Tensor, channels: list[int]) -> Tensor:
    return x.permute(0, 2, 3, 1)[..., channels].permute(0, 3, 1, 2)


@fx.wrap
def append_channels(x: Tensor, count: int) -> Tensor:
    return functional.pad(x, (0, 0, 0, 0, 0, count))


class _TreeModule(nn.Module):
    def __init__(self, block: "TreeBlock", shape: Shape) -> None:
        super().__init__()
        inner = block.inner_shape(shape)
        self.new_channels = 4 * block.width - shape.channels
        # A channel shuffle interleaves the two groups; the cell then splits the result in half.
        shuffled = [group + i for i in range(block.width) for group in (0, block.width)]
        self.halves = shuffled[: block.width], shuffled[block.width :]
        self.entry = block.entry.build(shape)
        self.edges = nn.ModuleList(edge.build(inner) for edge in block.edges)
        self.norms = nn.ModuleList(Norm().build(inner) for _ in range(2))
        self.exit = block.exit.build(inner)
        self.shortcut = block.shortcut.build(shape)
        self.drop = DropPath()

    def _subtree(self, x: Tensor, first: int) -> Tensor:
        """Edges come depth first: a parent, then its two leaves."""
        leaves = []
        for parent in (first, first + 3):
            node = self.edges[parent](x)
            leaves += [self.drop(self.edges[parent + leaf](node)) for leaf in (1, 2)]
        return (leaves[0] + leaves[1]) + (leaves[2] + leaves[3])

    def forward(self, x: Tensor) -> Tensor:
        grouped = self.entry(x)
        halves = [take_channels(grouped, channels) for channels in self.halves]
        left, right = (
            norm(self._subtree(half, first)) + half
            for half, norm, first in zip(halves, self.norms, (0, EDGES // 2), strict=True)
        )
        return self.exit(left + right) + append_channels(self.shortcut(x), self.new_channels)


@register_op("tree_block")
class TreeBlock(Op):
    """A residual bottleneck of inner width `width` around a depth-3 tree with 12 edges."""

    width: Channels
    stride: Stride
    edges: Annotated[tuple[AnyOp, ...], Field(min_length=EDGES, max_length=EDGES)]

    @property
    def entry(self) -> Op:
        grouped = Convolution(2 * self.width, 3, self.stride, groups=2)
        return Sequence((Norm(), Convolution(self.width), *_PRE_ACTIVATION, grouped))

    @property
    def exit(self) -> Op:
        return Sequence((*_PRE_ACTIVATION, Convolution(4 * self.width), Norm()))

    @property
    def shortcut(self) -> Op:
        return Identity() if self.stride == 1 else Pool("avg", self.stride, self.stride)

    def inner_shape(self, shape: Shape) -> Shape:
        return shape.strided(self.stride, self.width)

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [_TreeModule(self, shape)]

    def output_shape(self, shape: Shape) -> Shape:
        inner = self.inner_shape(shape)
        if self.width % 2 or 4 * self.width < shape.channels:
            raise ValueError(f"a tree block's width must be even and at least a quarter of {shape}")
        if any(edge.output_shape(inner) != inner for edge in self.edges):
            raise ValueError("the edges of a tree cell must keep their input's shape")
        return inner._replace(channels=4 * self.width)

    def parts(self, shape: Shape) -> Iterator[Part]:
        inner = self.inner_shape(shape)
        yield from self.entry.parts(shape)
        for op in (*self.edges, Norm(), Norm(), self.exit):
            yield from op.parts(inner)
        yield from self.shortcut.parts(shape)
        # Nine additions in the tree, the shuffle and the shortcut move about this much.
        yield Part("tree_wiring", 15 * inner.size, 15 * inner.size)

    def blocks(self, shape: Shape) -> Iterator[Block]:
        yield Block(replace(self, edges=(Identity(),) * EDGES), shape)
        for edge in self.edges:
            yield from edge.blocks(self.inner_shape(shape))

    def resolve(self, choose: Callable[[Any], Op]) -> Op:
        return replace(self, edges=tuple(edge.resolve(choose) for edge in self.edges))

    def label(self, shape: Shape) -> str:
        return "tree"
