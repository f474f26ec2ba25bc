"""Tree cells on a PyramidNet backbone: the paper's CIFAR-10 space."""

from proxyless_cli.config import TreeSpaceConfig
from proxyless_cli.ops.base import Op, parse_op
from proxyless_cli.ops.choice import Choice
from proxyless_cli.ops.primitives import Activation, Classifier, Convolution, Norm
from proxyless_cli.ops.tree import EDGES, Sequence, TreeBlock

_STEM = 16
_STAGES = 3


def tree_layers(config: TreeSpaceConfig, classes: int) -> list[Op]:
    slot = Choice(tuple(dict.fromkeys(parse_op(candidate) for candidate in config.candidates)))
    count = _STAGES * config.blocks
    layers: list[Op] = [Sequence((Convolution(_STEM, 3), Norm()))]
    for index in range(count):
        width = round(_STEM + (config.features / 4 - _STEM) * (index + 1) / count)
        stride = 2 if index and index % config.blocks == 0 else 1
        # The cell's first convolution has two groups, so its width must be even.
        layers.append(TreeBlock(width - width % 2, stride, (slot,) * EDGES))
    return [*layers, Sequence((Norm(), Activation("relu"))), Classifier(classes)]
