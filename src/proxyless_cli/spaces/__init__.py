"""Search spaces."""

from proxyless_cli.config import (
    MobileSpaceConfig,
    PretrainedSpaceConfig,
    SpaceConfig,
    TreeSpaceConfig,
)
from proxyless_cli.spaces.mobilenet import mobilenet_layers
from proxyless_cli.spaces.pretrained import PretrainedSpace
from proxyless_cli.spaces.pyramid_tree import tree_layers
from proxyless_cli.spaces.space import SearchSpace
from proxyless_cli.storage import blaming


def make_space(config: SpaceConfig, classes: int, resolution: int) -> SearchSpace:
    with blaming("space"):
        if isinstance(config, PretrainedSpaceConfig):
            return PretrainedSpace(config, classes, resolution)
        if isinstance(config, TreeSpaceConfig):
            return SearchSpace(tree_layers(config, classes), resolution)
        assert isinstance(config, MobileSpaceConfig)
        return SearchSpace(mobilenet_layers(config, classes, resolution), resolution)
