"""A pretrained backbone, cut after some stage, in which every block may be pruned or skipped."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from proxyless_cli.architecture.backbones import (
    Backbone,
    describe_backbone,
    equalize_filters,
    trained_backbone,
    with_projection,
)
from proxyless_cli.config import PretrainedSpaceConfig
from proxyless_cli.ops.base import Op
from proxyless_cli.ops.chain import use_kernels
from proxyless_cli.ops.choice import Choice, MixedOp
from proxyless_cli.ops.initialization import fill
from proxyless_cli.ops.mobile import AddInput, Head, MBConv, Residual, without_residual
from proxyless_cli.ops.refit import refit
from proxyless_cli.spaces.space import Choices, Sample, SearchSpace
from proxyless_cli.spaces.trunk import (
    along,
    narrowed,
    narrowed_layers,
    principal_axes,
    read_along,
    write_along,
)

# Times `finetune_lr`. A pruned network has far to go, and its filters are scaled to length 1.
PRUNED_RATE = 10
# Enough to find the trunk's principal axes.
_AXES_IMAGES = 64
# A cut keeps the backbone at least until the image has shrunk this much.
_LEAST_REDUCTION = 16
# Ever harder: the share of middle channels kept, whether squeeze-excite is, and the reduction of
# the image up to which residual blocks are skipped. The early ones cost the most and add the least.
PRUNINGS = [
    (1, True, 0),
    (1, False, 4),
    (0.75, False, 4),
    (0.5, False, 4),
    (0.375, False, 4),
    (0.25, False, 4),
    (0.25, False, 8),
    (0.25, False, 64),
]


def possible_cuts(backbone: Backbone) -> list[int]:
    """Numbers of stages to keep."""
    whole = backbone.architecture
    heights = (whole.placed[end].shape.height for end in backbone.stage_ends)
    return [n for n, h in enumerate(heights, 1) if h * _LEAST_REDUCTION <= whole.resolution]


def _narrowed(middle: int | None, share: float) -> int | None:
    return middle and narrowed(middle, share)


def _unclipped(activation: Any) -> Any:
    """ReLU6 can cost a pass of its own over the map, and is no more accurate than ReLU."""
    return "relu" if activation == "relu6" else activation


def _slot(op: Op, config: PretrainedSpaceConfig) -> Op:
    block, residual = without_residual(op), isinstance(op, Residual)
    if not isinstance(block, MBConv):
        # On the stem's large map, hardswish costs much and gives nothing.
        return replace(block, activation="relu")
    block = replace(block, activation=_unclipped(block.activation))
    kernels = [block.kernel, *config.kernels] if block.kernel else [None]
    candidates: list[Op | None] = [
        replace(block, middle=_narrowed(block.middle, share), kernel=kernel, squeezed=squeezed)
        for share in (1, *config.shares)
        for kernel in kernels
        for squeezed in (block.squeezed, 0)
    ]
    return Choice(tuple(dict.fromkeys(candidates + [None] * residual)), residual)


def _blocks(layer: Any) -> list[nn.Sequential]:
    """The chains with weights in one layer of a network or a supernet."""
    first: Any = layer[0] if len(layer) else None
    if isinstance(first, MixedOp | AddInput):
        chains: Any = first.candidates if isinstance(first, MixedOp) else [first.branch]
        return [chain for chain in chains if len(chain)]
    return [layer] if first else []


class PretrainedSpace(SearchSpace):
    pretrained = True

    def __init__(self, config: PretrainedSpaceConfig, classes: int, resolution: int) -> None:
        assert config.backbone is not None
        assert config.stages is not None
        self._config, backbone = config, describe_backbone(config.backbone)
        if config.stages > len(backbone.stage_ends):
            raise ValueError(f"{config.backbone} has only {len(backbone.stage_ends)} stages")
        layers, self._kept = backbone.architecture.layers, backbone.stage_ends[config.stages - 1]
        self._layers = narrowed_layers(layers[: self._kept], config.width or 1)
        self._is_narrowed = self._layers != list(layers[: self._kept])
        # The head starts as part of the first expansion that the cut removes.
        self._next = without_residual(layers[self._kept])
        widest = getattr(self._next, "middle", self._next.channels)
        heads = tuple(
            Head(
                classes,
                hidden=width,
                activation=_unclipped(self._next.activation),
                eps=self._next.eps,
            )
            for width in sorted({min(width, widest) for width in config.heads}, reverse=True)
        )
        slots = [_slot(op, config) for op in self._layers]
        super().__init__([*slots, Choice(heads)], resolution)

    def _trained(self, count: int) -> nn.Sequential:
        layers = copy.deepcopy(
            trained_backbone(self._config.backbone, self._config.weights)[:count]
        )
        equalize_filters(layers)
        return layers

    def _axes(self, trained: nn.Sequential, images: Tensor) -> list[Tensor | None]:
        if not self._is_narrowed:
            return [None] * self._kept
        return principal_axes(trained, self._layers, images[:_AXES_IMAGES])

    def teacher_layers(self, images: Sample) -> nn.Sequential:
        layers = self._trained(self._kept)
        axes = self._axes(layers, images())[-1]
        return layers if axes is None else with_projection(layers, axes)

    @torch.no_grad()
    def initialize(
        self, network: nn.Sequential, images: Sample | None, kernels: bool
    ) -> nn.Sequential:
        """Layer by layer, so that each block also makes up for what those before it lost."""
        if images is None:
            return network
        trained = self._trained(self._kept + 1)
        inputs = outputs = images()
        axes = self._axes(trained, inputs)
        for layers in (trained, network):
            use_kernels(layers.to(memory_format=torch.channels_last), kernels)
        for n, (op, ours, theirs) in enumerate(zip(self._layers, network, trained, strict=False)):
            outputs = theirs(outputs)
            blocks, (source,) = _blocks(ours), _blocks(theirs)
            read_along(axes[n - 1] if n else None, source[0])
            if not isinstance(without_residual(op), MBConv):
                fill(blocks[0], source)
            elif blocks:
                write_along(axes[n], source)
                wanted = along(axes[n], outputs)
                refit(
                    blocks, source, inputs, wanted - inputs if isinstance(op, Residual) else wanted
                )
            inputs = ours(inputs)
        use_kernels(network, False)
        (source,), (first, *others) = _blocks(trained[-1]), _blocks(network[-1])
        start = 2 if getattr(self._next, "first_kernel", None) else 0
        read_along(axes[-1], source[start])
        fill(first[:2], source[start : start + 2])
        # A random classifier's first gradients would wreck the trained features.
        first[-1].state_dict()["weight"].zero_()
        for head in others:
            fill(head, first)
        return network

    def pruned(self, level: int) -> Choices:
        """One network for each of `PRUNINGS`, with a head of middling width."""
        share, gated, skips_until = PRUNINGS[level]
        choices = []
        for op, shape in self.template.blocks[:-1]:
            if not isinstance(op, Choice):
                continue
            whole: Any = op.candidates[0]
            middle = _narrowed(
                whole.middle, min((1, *self._config.shares), key=lambda s: abs(s - share))
            )
            wanted = replace(whole, middle=middle, squeezed=whole.squeezed * gated)
            skipped = op.residual and shape.height * skips_until >= self.template.resolution
            choices.append(op.candidates.index(None if skipped else wanted))
        return (*choices, len(self.slots[-1]) // 2)
