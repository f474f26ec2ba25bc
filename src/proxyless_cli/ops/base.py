"""An operation is a frozen, hashable description that builds its layers and knows its cost."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import pydantic
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from proxyless_cli.errors import suggestion
from proxyless_cli.ops.chain import Chain


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    def strided(self, stride: int, channels: int | None = None) -> Shape:
        return Shape(channels or self.channels, -(-self.height // stride), -(-self.width // stride))

    def __str__(self) -> str:
        return f"{self.height}x{self.width}x{self.channels}"


class Part(NamedTuple):
    """One layer's work. Parameters, MACs and the latency regression are all sums over parts."""

    kind: str
    inputs: int
    outputs: int
    macs: int = 0
    params: int = 0


class Op(ABC):
    """Subclasses give `layers`. Shape and cost are found by running those, unless overridden."""

    name: ClassVar[str]

    @abstractmethod
    def layers(self, shape: Shape) -> list[nn.Module]:
        """Fresh layers, applied in order to an input of this shape."""

    def output_shape(self, shape: Shape) -> Shape:
        return _trial_run(self, shape)[0]

    def parts(self, shape: Shape) -> Iterator[Part]:
        yield _trial_run(self, shape)[1]

    def label(self, shape: Shape) -> str:
        """For summaries and reports. A slot's candidates may differ only in their settings."""
        shown = describe_op(self)
        own = (str(v) for key, v in shown.items() if key not in ("op", "channels", "stride"))
        return "-".join([self.name, *own])

    def blocks(self, shape: Shape) -> Iterator[Block]:
        """The pieces that are timed, priced and searched one by one."""
        yield Block(self, shape)

    def resolve(self, choose: Callable[[Any], Op]) -> Op:
        """This operation with each choice in it made, in the order of `blocks`."""
        return self

    def build(self, shape: Shape) -> Chain:
        return Chain(*self.layers(shape))


@lru_cache(maxsize=4096)
def _trial_run(op: Op, shape: Shape) -> tuple[Shape, Part]:
    with torch.random.fork_rng(devices=[]):
        module = op.build(shape).eval()
    with FlopCounterMode(display=False) as counter:
        output = Shape(*module(torch.zeros(1, *shape)).shape[1:])
    params = sum(parameter.numel() for parameter in module.parameters())
    return output, Part(op.name, shape.size, output.size, counter.get_total_flops() // 2, params)


class Composite(Op):
    """An operation that is other operations in a row."""

    @abstractmethod
    def steps(self, shape: Shape) -> list[Op]: ...

    def layers(self, shape: Shape) -> list[nn.Module]:
        placed = in_sequence(self.steps(shape), shape)
        return [layer for op, at in placed for layer in op.layers(at)]

    def output_shape(self, shape: Shape) -> Shape:
        for op in self.steps(shape):
            shape = op.output_shape(shape)
        return shape

    def parts(self, shape: Shape) -> Iterator[Part]:
        for op, at in in_sequence(self.steps(shape), shape):
            yield from op.parts(at)


class Block(NamedTuple):
    """An operation at an input shape: the key of every latency table."""

    op: AnyOp
    shape: Shape

    @property
    def macs(self) -> int:
        return sum(part.macs for part in self.op.parts(self.shape))

    @property
    def params(self) -> int:
        return sum(part.params for part in self.op.parts(self.shape))

    @property
    def is_free(self) -> bool:
        return not any(self.op.parts(self.shape))


def in_sequence(ops: list[Op] | tuple[Op, ...], shape: Shape) -> Iterator[Block]:
    for op in ops:
        yield Block(op, shape)
        shape = op.output_shape(shape)


_REGISTRY: dict[str, type[Op]] = {}
_OpClass = TypeVar("_OpClass", bound=type[Op])


@dataclass_transform(frozen_default=True)
def register_op(name: str) -> Callable[[_OpClass], _OpClass]:
    """Make a class a frozen, validated dataclass that files and configs can name."""

    def register(cls: _OpClass) -> _OpClass:
        known = _REGISTRY.get(name)
        if known is not None and known.__module__ != cls.__module__:
            raise ValueError(f"the operation name '{name}' is taken")
        cls.name = name
        pydantic.dataclasses.dataclass(cls, frozen=True, config={"extra": "forbid"})
        _REGISTRY[name] = cls
        return cls

    return register


def is_registered(description: Any) -> bool:
    """False if it names, at any depth, an operation of a plugin that is not loaded."""
    if isinstance(description, dict):
        name = description.get("op")
        known = not isinstance(name, str) or name in _REGISTRY
        return known and is_registered(list(description.values()))
    return not isinstance(description, list) or all(map(is_registered, description))


def parse_op(description: Any) -> Op:
    if isinstance(description, Op):
        return description
    if not isinstance(description, dict) or not isinstance(description.get("op"), str):
        raise ValueError('an operation is a mapping with its name under "op"')
    fields = dict(description)
    name = fields.pop("op")
    if name not in _REGISTRY:
        raise ValueError(
            f"unknown operation '{name}'. {suggestion(name, _REGISTRY)} "
            "For one of your own, add plugin=FILE.py"
        )
    return _REGISTRY[name](**fields)


def describe_op(op: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return describe_op(value) if isinstance(value, Op) else value

    fields = {field.name: plain(getattr(op, field.name)) for field in dataclasses.fields(op)}
    return {"op": op.name, **fields}


AnyOp = Annotated[Op, pydantic.PlainValidator(parse_op), pydantic.PlainSerializer(describe_op)]
