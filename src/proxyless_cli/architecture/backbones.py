"""Pretrained timm networks, restated in this project's operations."""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.architecture.weights import (
    VERSION,
    copy_weights,
    load_tensors,
    load_weights,
    read_metadata,
    save_tensors,
)
from proxyless_cli.config import BACKBONES
from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Op
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual
from proxyless_cli.ops.primitives import Classifier, GlobalPool
from proxyless_cli.storage import stamp

_ACTIVATIONS: dict[type, Any] = {nn.ReLU: "relu", nn.ReLU6: "relu6", nn.Hardswish: "hardswish"}


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    # How many layers there are up to the end of each stage of inverted residual blocks.
    stage_ends: tuple[int, ...]


def _of_type(module: nn.Module, kind: Any) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def _conv_block(*modules: nn.Module) -> ConvBlock:
    unit = nn.ModuleList(modules)
    (conv,), norms = _of_type(unit, nn.Conv2d), _of_type(unit, nn.BatchNorm2d)
    activation = _ACTIVATIONS[type(_of_type(unit, tuple(_ACTIVATIONS))[0])]
    geometry = conv.out_channels, conv.kernel_size[0], conv.stride[0]
    return ConvBlock(*geometry, activation, norms[0].eps if norms else None, conv.bias is not None)


def _block(block: Any) -> Op:
    gate = _of_type(getattr(block, "se", nn.Identity()), nn.Conv2d)
    *convs, project = (conv for conv in _of_type(block, nn.Conv2d) if conv not in gate)
    if not convs:
        return _conv_block(block)
    expand = next((conv for conv in convs if conv.groups == 1), None)
    op = MBConv(
        channels=project.out_channels,
        middle=expand and expand.out_channels,
        kernel=None if convs[-1] is expand else convs[-1].kernel_size[0],
        stride=max(conv.stride[0] for conv in convs),
        activation=_ACTIVATIONS[type(_of_type(block, tuple(_ACTIVATIONS))[0])],
        squeezed=gate[0].out_channels if gate else 0,
        eps=_of_type(block, nn.BatchNorm2d)[0].eps,
        first_kernel=convs[0].kernel_size[0] if expand and convs[0] is not expand else None,
    )
    return Residual(op) if block.has_skip else op


@cache
def describe_backbone(name: str) -> Backbone:
    import timm

    with torch.device("meta"):
        model: Any = timm.create_model(BACKBONES[name])
    stages = [[_block(block) for block in stage] for stage in model.blocks]
    layers: list[Op] = [_conv_block(model.conv_stem, model.bn1)]
    layers += [op for stage in stages for op in stage]
    if hasattr(model, "bn2"):
        layers.append(_conv_block(model.conv_head, model.bn2))
    else:
        layers += [GlobalPool(), _conv_block(model.conv_head, model.norm_head, model.act2)]
    ends = list(accumulate(map(len, stages), initial=1))[1:]
    if isinstance(stages[-1][0], ConvBlock):
        ends.pop()
    return Backbone(Architecture((*layers, Classifier(model.num_classes))), tuple(ends))


def _timm_model(name: str, weights: str | None) -> nn.Module:
    import timm

    if weights is None:
        try:
            return timm.create_model(BACKBONES[name], pretrained=True)
        except Exception as error:  # The hub's client raises its HTTP library's own errors.
            raise UserError(
                f"The weights of {name} could not be downloaded ({type(error).__name__}). Fetch "
                f"model.safetensors from huggingface.co/timm/{BACKBONES[name]} and give it as "
                f"space.backbone={name} space.weights=FILE (weights=FILE for retrain), "
                "or search from scratch with space=small or space=proxyless."
            ) from error
    path, model = Path(weights), timm.create_model(BACKBONES[name])
    if not path.is_file():
        raise UserError(f"There is no weights file {path}.")
    try:
        is_safetensors = path.suffix == ".safetensors"
        model.load_state_dict(
            (safetensors.torch.load_file if is_safetensors else load_tensors)(path)
        )
    except (RuntimeError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} does not hold timm's weights for {name}.") from error
    return model


@torch.no_grad()
def equalize_filters(network: nn.Module) -> None:
    """Scale each convolution before a BatchNorm to filters of length 1. The function is unchanged.

    Backbones come with lengths of 0.2 to 2, so the same learning rate would not suit them all.
    """
    for conv, norm in pairwise(_of_type(network, (nn.Conv2d, nn.BatchNorm2d))):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            scale = (len(conv.weight) / conv.weight.square().sum()).sqrt()
            statistics: Any = norm
            before = (statistics.running_var + norm.eps).sqrt()
            conv.weight.mul_(scale)
            statistics.running_mean.mul_(scale)
            statistics.running_var.mul_(scale**2)
            norm.weight.mul_((statistics.running_var + norm.eps).sqrt() / (scale * before))


@cache
@torch.no_grad()
def trained_backbone(name: str, weights: str | None) -> nn.Sequential:
    """Shared between callers, who copy from it."""
    with torch.random.fork_rng(devices=[]):
        network = describe_backbone(name).architecture.build().eval()
        copy_weights(network, _timm_model(name, weights).modules())
    return network


def with_projection(layers: nn.Sequential, axes: torch.Tensor) -> nn.Sequential:
    """The last layer's output goes along `axes`, which is its channels by fewer ones."""
    conv = nn.Conv2d(len(axes), axes.shape[1], 1, bias=False, device="meta")
    conv.weight = nn.Parameter(axes.T[:, :, None, None].contiguous())
    return nn.Sequential(*layers[:-1], nn.Sequential(layers[-1], conv))


def save_layers(layers: nn.Sequential, name: str, path: Path) -> None:
    """A backbone's first layers, so that whatever needs them later needs no download."""
    *_, last = layers.modules()
    axes = [last.in_channels, last.out_channels] if isinstance(last, nn.Conv2d) else None
    about = {"backbone": name, "count": len(layers), "axes": axes}
    save_tensors(layers, stamp("layers", VERSION) | about, path)


def load_layers(path: Path) -> nn.Sequential:
    about = read_metadata(path, "layers")
    with torch.random.fork_rng(devices=[]):
        layers = describe_backbone(about["backbone"]).architecture.build()[: about["count"]]
    if shape := about.get("axes"):
        layers = with_projection(layers, torch.empty(shape))
    load_weights(layers, path)
    return layers
