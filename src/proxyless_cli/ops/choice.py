"""A slot of a search space, and the module that runs it in a supernet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from proxyless_cli.ops.base import Op, Shape
from proxyless_cli.ops.mobile import Residual
from proxyless_cli.ops.primitives import Identity


class Path(NamedTuple):
    """One term of a slot's output: `gate` times a candidate."""

    candidate: int
    gate: Tensor | None = None
    # An inactive path has a gate of zero: only that gate needs a gradient.
    active: bool = True


class MixedOp(nn.Module):
    """The gated sum over the paths that it was last handed."""

    def __init__(self, ops: tuple[Op | None, ...], shape: Shape, residual: bool) -> None:
        super().__init__()
        self.ops, self.residual = ops, residual
        self.candidates = nn.ModuleList((op or Identity()).build(shape) for op in ops)
        self.paths = [Path(0)]

    def forward(self, x: Tensor) -> Tensor:
        total = x if self.residual else None
        for candidate, gate, active in self.paths:
            if self.ops[candidate] is None:
                continue
            with torch.set_grad_enabled(active and torch.is_grad_enabled()):
                output = self.candidates[candidate](x)
            output = output if gate is None else gate * output
            total = output if total is None else output + total
        assert total is not None
        return total


@dataclass(frozen=True)
class Choice(Op):
    """With `residual`, candidates are added to the input, and None is the zero operation."""

    candidates: tuple[Op | None, ...]
    residual: bool = False

    @property
    def options(self) -> tuple[Op, ...]:
        """What stands in the final network, for each candidate."""
        return tuple(
            Identity() if op is None else Residual(op) if self.residual else op
            for op in self.candidates
        )

    def layers(self, shape: Shape) -> list[nn.Module]:
        return [MixedOp(self.candidates, shape, self.residual)]

    def output_shape(self, shape: Shape) -> Shape:
        shapes = {op.output_shape(shape): op.label(shape) for op in self.options}
        if len(shapes) > 1:
            listed = ", ".join(f"{label} gives {result}" for result, label in shapes.items())
            raise ValueError(f"a slot's candidates must agree on the output shape: {listed}")
        return next(iter(shapes))

    def resolve(self, choose: Callable[["Choice"], Op]) -> Op:
        return choose(self)
