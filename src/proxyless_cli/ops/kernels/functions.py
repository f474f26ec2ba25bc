"""Autograd wrappers for the kernels. Every tensor whose address is passed is dense float32."""

from typing import Any

import torch
from torch import Tensor, nn

from proxyless_cli.ops.kernels import depthwise, norm
from proxyless_cli.ops.kernels.jit import THREADS

ACTIVATION_CODES: dict[type[nn.Module], int] = {
    nn.ReLU: norm.RELU,
    nn.ReLU6: norm.RELU6,
    nn.Hardswish: norm.HARDSWISH,
}


# The kernels' own rule, uncompiled.
_padded = norm.padded.py_func


def _dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _new_scratch(x: Tensor, floats_per_thread: int) -> Tensor:
    return x.new_empty(norm.GAP + THREADS * (floats_per_thread + norm.GAP))


def _new_sums(x: Tensor) -> Tensor:
    return _new_scratch(x, 2 * _padded(x.shape[1]))


def _table(x: Tensor, layer: nn.BatchNorm2d | None) -> Tensor:
    channels = x.shape[1]
    table = x.new_empty(4, _padded(channels))
    if layer is None:
        table.zero_()[norm.SCALE] = 1
        return table
    state: Any = layer.weight, layer.bias, layer.running_mean, layer.running_var
    sums = _new_sums(x)
    norm.fill_table(
        x.data_ptr(),
        table.data_ptr(),
        sums.data_ptr(),
        tuple(tensor.data_ptr() for tensor in state),
        x.numel() // channels,
        channels,
        layer.training,
        layer.momentum,
        layer.eps,
        THREADS,
    )
    return table


def _norm_backward(
    x: Tensor, dy: Tensor, dx: Tensor, table: Tensor, activation: int, sums: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    channels = x.shape[1]
    d_weight, d_bias = x.new_empty(channels), x.new_empty(channels)
    buffers = x, dy, dx, d_weight, d_bias, table, _new_sums(x) if sums is None else sums
    addresses = [buffer.data_ptr() for buffer in buffers]
    pixels = x.numel() // channels
    norm.backward(*addresses, sums is not None, activation, pixels, channels, THREADS)
    return dx, d_weight, d_bias


class _NormActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: nn.BatchNorm2d, activation: int
    ) -> Tensor:
        table, y, channels = _table(x, layer), torch.empty_like(x), x.shape[1]
        addresses = x.data_ptr(), y.data_ptr(), table.data_ptr()
        norm.normalize(*addresses, activation, x.numel() // channels, channels, THREADS)
        ctx.save_for_backward(x, table)
        ctx.activation = activation
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        gradients = _norm_backward(x, _dense(dy), torch.empty_like(x), table, ctx.activation)
        return *gradients, None, None


def _geometry(x: Tensor, conv: nn.Conv2d) -> depthwise.Geometry:
    images, channels, height, width = x.shape
    size, stride, dilation = conv.kernel_size[0], conv.stride[0], conv.dilation[0]
    padding = size // 2 * dilation
    return depthwise.Geometry(
        *(images, channels, height, width),
        *(-(-height // stride), -(-width // stride)),
        *(size, stride, dilation, padding),
        ring_rows=1 << (min(height, 2 * padding + 1) - 1).bit_length(),
        # An odd length spreads the ring's rows over the cache's sets.
        ring_columns=(width + 2 * padding + (depthwise.TILE - 1) * stride) | 1,
    )


def _new_rings(x: Tensor, g: depthwise.Geometry) -> Tensor:
    return _new_scratch(x, _padded(g.channels) * g.ring_rows * g.ring_columns)


class _NormDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        filters: Tensor,
        layer: nn.BatchNorm2d | None,
        activation: int,
        g: depthwise.Geometry,
    ) -> Tensor:
        table, rings, filters = _table(x, layer), _new_rings(x, g), filters.contiguous()
        taps = x.new_empty(_padded(g.channels) * g.size**2)
        shape = g.images, g.channels, g.out_height, g.out_width
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        addresses = [buffer.data_ptr() for buffer in (x, y, filters, taps, table)]
        depthwise.forward(*addresses, activation, rings.data_ptr(), tuple(g), THREADS)
        ctx.save_for_backward(x, table, taps)
        ctx.settings = layer is not None, activation, g
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, table, taps = ctx.saved_tensors
        normalized, activation, g = ctx.settings
        dy, dz, sums, rings = _dense(dy), torch.empty_like(x), _new_sums(x), _new_rings(x, g)
        d_filters = d_taps = None
        if ctx.needs_input_grad[3]:
            d_filters = x.new_empty(g.channels, 1, g.size, g.size)
            d_taps = _new_scratch(x, len(taps))
        buffers = x, dy, dz, d_filters, taps, d_taps, table, sums
        addresses = [0 if buffer is None else buffer.data_ptr() for buffer in buffers]
        depthwise.backward(*addresses, activation, rings.data_ptr(), tuple(g), THREADS)
        if not normalized:
            return dz, None, None, d_filters, None, None, None
        return *_norm_backward(x, dz, dz, table, norm.LINEAR, sums), d_filters, None, None, None


def fused(
    x: Tensor, layer: nn.BatchNorm2d | None, activation: nn.Module | None, conv: nn.Conv2d | None
) -> Tensor:
    """BatchNorm, an activation and a depthwise convolution, or those of them that are given."""
    code = norm.LINEAR if activation is None else ACTIVATION_CODES[type(activation)]
    affine = (None, None) if layer is None else (layer.weight, layer.bias)
    if conv is None:
        return _NormActivation.apply(_dense(x), *affine, layer, code)
    return _NormDepthwise.apply(_dense(x), *affine, conv.weight, layer, code, _geometry(x, conv))
