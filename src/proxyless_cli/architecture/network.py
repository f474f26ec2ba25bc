"""An architecture: the only hand-over from a search to everything after it."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter
from torch import nn

from proxyless_cli.config import MAX_RESOLUTION
from proxyless_cli.ops.base import AnyOp, Block, Op, Shape, in_sequence
from proxyless_cli.ops.primitives import Classifier
from proxyless_cli.storage import blaming, stamp, unstamp, write_json

VERSION = 1
DEFAULT_RESOLUTION = 224


@dataclass(frozen=True)
class Architecture:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    layers: tuple[AnyOp, ...]
    resolution: Annotated[int, Field(gt=0, le=MAX_RESOLUTION)] = DEFAULT_RESOLUTION

    def __post_init__(self) -> None:
        settled = (layer.resolve(lambda choice: choice.options[0]) for layer in self.layers)
        classifiers = [isinstance(layer, Classifier) for layer in settled]
        if sum(classifiers) != 1 or not classifiers[-1]:
            raise ValueError("the last layer, and no other, must be a classifier")
        # Walking the layers checks that each fits its input.
        _ = self.blocks

    @staticmethod
    def checked(layers: list[Op], resolution: Any) -> "Architecture":
        """For values that come from a user's file."""
        return _FORMAT.validate_python({"layers": layers, "resolution": resolution})

    @property
    def input_shape(self) -> Shape:
        return Shape(3, self.resolution, self.resolution)

    @property
    def classifier(self) -> Classifier:
        assert isinstance(self.layers[-1], Classifier)
        return self.layers[-1]

    @property
    def classes(self) -> int:
        return self.classifier.classes

    @cached_property
    def placed(self) -> list[Block]:
        """Each layer at its input shape."""
        return list(in_sequence(self.layers, self.input_shape))

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for op, shape in self.placed for block in op.blocks(shape)]

    @property
    def params(self) -> int:
        return sum(block.params for block in self.blocks)

    @property
    def macs(self) -> int:
        return sum(block.macs for block in self.blocks)

    def build(self) -> nn.Sequential:
        return nn.Sequential(*(op.build(shape) for op, shape in self.placed))

    def adapted(self, classes: int, resolution: int) -> Self:
        layers = (*self.layers[:-1], replace(self.classifier, classes=classes))
        return replace(self, layers=layers, resolution=resolution)

    def outline(self) -> str:
        """A line of block labels for each feature-map size."""
        by_size = groupby(self.blocks, key=lambda block: block.op.output_shape(block.shape).height)
        return "\n".join(
            textwrap.fill(
                " ".join(op.label(shape) for op, shape in blocks),
                84,
                initial_indent=f"{size:>3} px  ",
                subsequent_indent=" " * 8,
                break_on_hyphens=False,
            )
            for size, blocks in by_size
        )

    def save(self, path: Path) -> None:
        write_json(path, stamp("architecture", VERSION) | _FORMAT.dump_python(self, mode="json"))


_FORMAT = TypeAdapter(Architecture)


def parse_architecture(document: dict[str, Any], path: Path) -> Architecture:
    with blaming(path):
        return _FORMAT.validate_python(unstamp(document, "architecture", VERSION, path))
