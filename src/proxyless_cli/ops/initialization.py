"""Starting weights."""

import torch
from torch import nn

from proxyless_cli.ops.choice import MixedOp
from proxyless_cli.ops.mobile import AddInput
from proxyless_cli.ops.sharing import family, paired_layers, window


@torch.no_grad()
def fill(block: nn.Module, source: nn.Module) -> None:
    """Copy the first channels of `source`, with kernels cropped or zero-padded about the centre."""
    for ours, theirs in paired_layers(block, source):
        tensors = [*ours.named_parameters(recurse=False), *ours.named_buffers(recurse=False)]
        for name, target in tensors:
            given = getattr(theirs, name)
            common = torch.empty([*map(min, target.shape, given.shape)], device="meta")
            values = given[window(given, common)].clone()
            target.zero_()[window(target, common)] = values


def _start_alike(slot: MixedOp) -> None:
    """Later layers learn little while each step hands them another candidate's random features."""
    ranks = {n: (gate, width, -kernel) for n, (width, kernel, gate) in family(slot).items()}
    for n in ranks:
        fill(slot.candidates[n], slot.candidates[max(ranks, key=ranks.__getitem__)])


@torch.no_grad()
def initialize(network: nn.Sequential) -> nn.Sequential:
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
