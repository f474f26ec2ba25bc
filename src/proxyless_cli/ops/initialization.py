"""Starting weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyless_cli.ops.choice import MixedOp
from proxyless_cli.ops.mobile import AddInput, MBConv
from proxyless_cli.ops.primitives import Gate


def _fitted(source: Tensor, target: Tensor) -> Tensor:
    """The first channels of `source`, with its kernel cropped or zero-padded about the centre."""
    source = source[tuple(slice(size) for size in target.shape[:2])]
    if target.dim() < 4:
        return source
    return functional.pad(source, [(target.shape[2] - source.shape[2]) // 2] * 4)


def fill(target: nn.Module, source: nn.Module) -> None:
    """Copy a block into one that is no wider, and may differ in kernel or lack squeeze-excite."""
    gated = any(isinstance(layer, Gate) for layer in target.children())
    layers = (layer for layer in source.children() if gated or not isinstance(layer, Gate))
    tensors = (tensor for layer in layers for tensor in layer.state_dict().values())
    for ours, theirs in zip(target.state_dict().values(), tensors, strict=True):
        ours.copy_(_fitted(theirs, ours).clone())


def _start_alike(slot: MixedOp) -> None:
    """Later layers learn little while each step hands them another candidate's random features."""
    blocks = [
        (op.middle, -op.kernel, module)
        for op, module in zip(slot.ops, slot.candidates, strict=True)
        if isinstance(op, MBConv) and op.middle and not op.squeezed
    ]
    for *_, module in blocks:
        fill(module, max(blocks, key=lambda block: block[:2])[2])


@torch.no_grad()
def initialize(network: nn.Module) -> nn.Module:
    """Residual branches start at zero, and the MBConv candidates of a slot start alike."""
    for module in network.modules():
        branches = [module.branch] if isinstance(module, AddInput) else []
        if isinstance(module, MixedOp):
            _start_alike(module)
            branches = list(module.candidates) if module.residual else []
        for branch in branches:
            *_, last = branch.modules()
            if isinstance(last, nn.BatchNorm2d) and last.affine:
                last.weight.zero_()
    return network
