"""A sequence of ordinary layers that runs on tuned kernels where it has them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

_FUSABLE_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.Hardswish)


class _Fusion(NamedTuple):
    norm: nn.BatchNorm2d | None
    activation: nn.Module | None
    depthwise: nn.Conv2d | None

    def __call__(self, x: Tensor) -> Tensor:
        if self._kernels_apply(x):
            # Imported late: Numba is slow to load, and only CPU training needs it.
            from proxyless_cli.ops.kernels.functions import fused

            return fused(x, *self)
        for layer in self:
            x = x if layer is None else layer(x)
        return x

    def _kernels_apply(self, x: Tensor) -> bool:
        """Kernels check nothing, so anything unusual goes to PyTorch, which does."""
        if x.dim() != 4 or x.dtype != torch.float32 or not x.is_cpu or not x.numel():
            return False
        channels = x.shape[1]
        if self.depthwise is not None and self.depthwise.groups != channels:
            return False
        if self.norm is None:
            return True
        usable = x.numel() > channels if self.norm.training else not torch.is_grad_enabled()
        return usable and self.norm.num_features == channels


def _is_plain_norm(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.BatchNorm2d
        and layer.affine
        and layer.track_running_stats
        and layer.momentum is not None
    )


def _is_plain_depthwise(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.bias is not None or layer.padding_mode != "zeros":
        return False
    size, stride, dilation = layer.kernel_size[0], layer.stride[0], layer.dilation[0]
    expected = [(value, value) for value in (size, stride, dilation, size // 2 * dilation)]
    return (
        layer.groups == layer.in_channels == layer.out_channels
        and [layer.kernel_size, layer.stride, layer.dilation, layer.padding] == expected
        and size % 2 == 1
        and (stride == 1 or (stride, dilation) == (2, 1))
    )


class Chain(nn.Sequential):
    """Holds the same state as `nn.Sequential`, and is one until `use_kernels` is called."""

    tuned = False

    @cached_property
    def _steps(self) -> list[nn.Module | _Fusion]:
        return list(self._fuse(list(self)))

    @staticmethod
    def _fuse(layers: list) -> Iterator[nn.Module | _Fusion]:
        while layers:
            norm = layers.pop(0) if _is_plain_norm(layers[0]) else None
            activates = norm and layers and type(layers[0]) in _FUSABLE_ACTIVATIONS
            activation = layers.pop(0) if activates else None
            depthwise = layers.pop(0) if layers and _is_plain_depthwise(layers[0]) else None
            yield _Fusion(norm, activation, depthwise) if norm or depthwise else layers.pop(0)

    def forward(self, x: Tensor) -> Tensor:
        for step in self._steps if self.tuned else self:
            x = step(x)
        return x


def use_kernels(network: nn.Module, enabled: bool = True) -> None:
    for module in network.modules():
        if isinstance(module, Chain):
            module.tuned = enabled
