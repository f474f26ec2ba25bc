"""Candidates that use part of another's weights, as in Single-Path NAS and Once-for-All."""

from collections.abc import Iterator

from torch import Tensor, nn

from proxyless_cli.ops.choice import MixedOp
from proxyless_cli.ops.mobile import Head, MBConv
from proxyless_cli.ops.primitives import Gate


def family(slot: MixedOp) -> dict[int, tuple[int, int, int]]:
    """The candidates that can take weights from each other: their width, kernel and gate width."""
    sizes = {}
    for n, op in enumerate(slot.ops):
        if isinstance(op, MBConv):
            sizes[n] = op.middle or 0, op.kernel or 0, op.squeezed
        elif isinstance(op, Head):
            sizes[n] = op.hidden, 0, 0
    layers = {n: sum(not isinstance(m, Gate) for m in slot.candidates[n].children()) for n in sizes}
    return {n: size for n, size in sizes.items() if layers[n] == max(layers.values())}


def paired_layers(block: nn.Module, source: nn.Module) -> Iterator[tuple[nn.Module, nn.Module]]:
    """`block` may lack the squeeze-excite that `source` has."""
    gated = any(isinstance(layer, Gate) for layer in block.children())
    layers = (layer for layer in source.children() if gated or not isinstance(layer, Gate))
    for ours, theirs in zip(block.children(), layers, strict=True):
        yield from zip(ours.modules(), theirs.modules(), strict=True)


def window(whole: Tensor, part: Tensor) -> tuple[slice, ...]:
    """Where `part` lies in `whole`: the first channels, and the centre of the kernel."""
    return tuple(
        slice(size) if axis < 2 else slice((full - size) // 2, (full + size) // 2)
        for axis, (full, size) in enumerate(zip(whole.shape, part.shape, strict=True))
    )


class _Borrower(nn.Module):
    """Keeps its own BatchNorm statistics, and takes every parameter from `owner` when it runs."""

    def __init__(self, block: nn.Module, owner: nn.Module) -> None:
        super().__init__()
        self.block = block
        self._loans = [
            (ours, name, whole, window(whole, getattr(ours, name)))
            for ours, theirs in paired_layers(block, owner)
            for name, whole in theirs.named_parameters(recurse=False)
        ]
        for layer, name, *_ in self._loans:
            delattr(layer, name)

    def forward(self, x: Tensor) -> Tensor:
        for layer, name, whole, part in self._loans:
            vars(layer)[name] = whole[part]
        return self.block(x)


def share_weights(network: nn.Module) -> None:
    for slot in [module for module in network.modules() if isinstance(module, MixedOp)]:
        sizes = family(slot)
        owner = max(sizes, key=sizes.__getitem__, default=0)
        for n in sizes:
            if n != owner and all(map(int.__le__, sizes[n], sizes[owner])):
                slot.candidates[n] = _Borrower(slot.candidates[n], slot.candidates[owner])
