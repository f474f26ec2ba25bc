"""Narrows a backbone's trunk, the channels that run between its blocks.

A narrowed stage carries the leading principal components of the trained one. Both ends of the
trunk are linear, so a block that reads or writes it only needs its weights turned.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyless_cli.ops.base import Op
from proxyless_cli.ops.mobile import MBConv, Residual, without_residual
from proxyless_cli.ops.refit import pixels

# CPU runtimes work on blocks of up to this many channels, and pad the last one.
_CHANNEL_BLOCK = 16
_TIE_BREAK = 1e-3


def narrowed(channels: int, share: float) -> int:
    if share == 1:
        return channels
    return min(channels, max(1, round(channels * share / _CHANNEL_BLOCK)) * _CHANNEL_BLOCK)


def _stages(layers: Sequence[Op]) -> list[range]:
    """The positions of layers whose outputs are added together."""
    starts = [n for n, op in enumerate(layers) if not isinstance(op, Residual)]
    return [range(*ends) for ends in pairwise([*starts, len(layers)])]


def _mixes_channels_first(op: Any) -> bool:
    return not isinstance(op, MBConv) or bool(op.middle and not op.first_kernel)


def narrowed_layers(layers: Sequence[Op], share: float) -> list[Op]:
    """A stage stays whole if it ends in an activation, or a depthwise layer reads it."""
    blocks, result = list(map(without_residual, layers)), list(layers)
    for stage in _stages(layers):
        writers, readers = (blocks[stage.start + n : stage.stop + n] for n in (0, 1))
        if all(isinstance(op, MBConv) for op in writers) and all(
            map(_mixes_channels_first, readers)
        ):
            for n in stage:
                block = replace(blocks[n], channels=narrowed(blocks[n].channels, share))
                result[n] = Residual(block) if isinstance(layers[n], Residual) else block
    return result


@torch.no_grad()
def principal_axes(
    trained: nn.Sequential, layers: Sequence[Op], images: Tensor
) -> list[Tensor | None]:
    """For each of the narrowed `layers`, trained channels by its own. None where they are equal."""
    found: list[Tensor | None] = []
    for stage in _stages(layers):
        maps = [images := trained[n](images) for n in stage]
        axes, count = None, without_residual(layers[stage.start]).channels
        if count < images.shape[1]:
            covariance = torch.stack([torch.cov(pixels(output).T) for output in maps]).sum(dim=0)
            # With fewer pixels than axes, rounding alone would otherwise decide the last ones.
            ties = torch.linspace(0, _TIE_BREAK, len(covariance)) * covariance.diag().mean()
            covariance += ties.diag()
            axes = torch.linalg.eigh(covariance).eigenvectors[:, -count:].float()
            # The solver may give either sign, and a run may resume on another machine.
            axes = axes * axes.gather(0, axes.abs().argmax(dim=0, keepdim=True)).sign()
        found += [axes] * len(stage)
    return found


def along(axes: Tensor | None, maps: Tensor) -> Tensor:
    return maps if axes is None else functional.conv2d(maps, axes.T[:, :, None, None])


def _replace_filters(conv: Any, filters: Tensor) -> None:
    conv.weight, (conv.out_channels, conv.in_channels, *_) = nn.Parameter(filters), filters.shape


def _lengths(filters: Tensor) -> Tensor:
    return torch.linalg.vector_norm(filters, dim=(1, 2, 3), keepdim=True).clamp_min(1e-12)


@torch.no_grad()
def read_along(axes: Tensor | None, conv: Any) -> None:
    """The filters keep their lengths, and so their learning rate. BatchNorm takes up the rest."""
    if axes is not None:
        filters = torch.einsum("oihw,ik->okhw", conv.weight, axes)
        _replace_filters(conv, filters * _lengths(conv.weight) / _lengths(filters))


@torch.no_grad()
def write_along(axes: Tensor | None, block: Any) -> None:
    """Turns an MBConv's projection. Its offsets are left for `refit` to find."""
    if axes is not None:
        *_, project, norm = block
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        filters = torch.einsum("oihw,o,ok->kihw", project.weight, scale, axes)
        _replace_filters(project, filters / _lengths(filters))
        block[-1] = nn.BatchNorm2d(len(filters), norm.eps)
        block[-1].weight.copy_(_lengths(filters).flatten())
