"""Fills a pruned block from a trained one, so that on sample images it computes much the same.

The middle channels are chosen, and the projection is solved for, by least squares, much as in
He, Zhang and Sun, "Channel Pruning for Accelerating Very Deep Neural Networks" (2017).
"""

import copy
import itertools
import math
from typing import Any

import torch
from torch import Tensor

from proxyless_cli.ops.chain import Chain
from proxyless_cli.ops.initialization import fill
from proxyless_cli.ops.primitives import Gate

_MOST_PIXELS = 16_000
# Shares of a channel's mean energy. With few images, the solution stays near the trained weights.
_RIDGE, _LEAST_ENERGY = 1e-2, 1e-3


def pixels(maps: Tensor) -> Tensor:
    """Evenly spread ones, by channels."""
    rows = maps.permute(0, 2, 3, 1).flatten(0, 2)
    steps = itertools.count(max(1, len(rows) // _MOST_PIXELS))
    # A step that shares a factor with the map's size would visit only some of its positions.
    return rows[:: next(step for step in steps if math.gcd(step, maps[0, 0].numel()) == 1)].double()


def _middle(block: Chain, inputs: Tensor, gated: bool = True) -> Tensor:
    """What the projection reads, centred."""
    layers = Chain(*(layer for layer in list(block)[:-2] if gated or not isinstance(layer, Gate)))
    layers.tuned = block.tuned
    rows = pixels(layers(inputs))
    return rows - rows.mean(dim=0)


def most_useful(middle: Tensor, wanted: Tensor, count: int) -> list[int]:
    """Greedily, the columns of `middle` that explain most of what the ones before leave."""
    gram, cross = middle.T @ middle, middle.T @ wanted
    energy, floor = gram.diag(), _LEAST_ENERGY * gram.diag().mean() + 1e-12
    factors, chosen = gram.new_zeros(count, len(gram)), list[int]()
    for turn in range(count):
        gains = cross.square().sum(dim=1) / (energy + floor)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        size = (energy[best] + floor).sqrt()
        factors[turn] = factor = (gram[best] - factors[:turn, best] @ factors[:turn]) / size
        cross, energy = cross - factor.outer(cross[best] / size), energy - factor.square()
    return chosen


def _with_first(source: Chain, channels: list[int]) -> Chain:
    """The same function, with these middle channels first."""
    block: Any = copy.deepcopy(source)
    *middle, project, _ = block
    order = list(dict.fromkeys([*channels, *range(project.in_channels)]))
    # MobileNetV4 has a depthwise layer before the expansion.
    middle = middle[2:] if middle[0].groups > 1 else middle
    for layer in middle:
        if isinstance(layer, Gate):
            layer.gate[1].weight.copy_(layer.gate[1].weight[:, order])
            layer = layer.gate[3]
        for tensor in layer.state_dict().values():
            tensor.copy_(tensor[order] if tensor.dim() else tensor)
    project.weight.copy_(project.weight[:, order])
    return block


def _solve_projection(block: Any, inputs: Tensor, wanted: Tensor) -> None:
    middle, (project, norm) = _middle(block, inputs), list(block)[-2:]
    trained = project.weight.flatten(1).double()
    prior = trained.T * norm.weight / (norm.running_var + norm.eps).sqrt()
    gram = middle.T @ middle
    ridge = _RIDGE * gram.diag().mean() + 1e-12
    weights = torch.linalg.solve(
        gram + ridge * torch.eye(len(gram)), middle.T @ wanted + ridge * prior
    )
    # The filters keep their lengths, and so their learning rate. BatchNorm takes up the rest.
    scale = (weights.norm(dim=0) / trained.norm(dim=1).clamp_min(1e-12)).clamp_min(1e-12)
    weights /= scale
    project.weight.copy_(weights.T[:, :, None, None])
    variance = (weights * (gram @ weights)).sum(dim=0) / len(middle)
    norm.weight.copy_(scale * (variance + norm.eps).sqrt())
    norm.bias.copy_(wanted.mean(dim=0))


@torch.no_grad()
def refit(blocks: list[Any], source: Chain, inputs: Tensor, outputs: Tensor) -> None:
    """Fill each MBConv of `blocks` from `source`, to map `inputs` to `outputs` in training."""
    wanted, whole = pixels(outputs), source[-2].in_channels
    if narrowed := [block for block in blocks if block[-2].in_channels < whole]:
        gated = all(any(isinstance(layer, Gate) for layer in block) for block in narrowed)
        count = max(block[-2].in_channels for block in narrowed)
        source = _with_first(source, most_useful(_middle(source, inputs, gated), wanted, count))
    for block in blocks:
        fill(block, source)
        _solve_projection(block, inputs, wanted)
