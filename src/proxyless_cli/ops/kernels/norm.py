"""BatchNorm fused with its activation, over a (pixels, channels) matrix.

A *table* holds one row each of MEAN, INVERSE_STD, SCALE and SHIFT, padded to whole vectors.
*Sums* holds two such rows per thread; adding them in thread order keeps results reproducible.
"""

import math

from numba import prange

from proxyless_cli.ops.kernels.jit import helper, kernel, worker
from proxyless_cli.ops.kernels.vector import (
    LANES,
    Vector,
    clamp,
    fma,
    load,
    load_float,
    load_lanes,
    prefetch,
    splat,
    store,
    store_float,
    store_lanes,
    zero_outside,
)

LINEAR, RELU, RELU6, HARDSWISH = range(4)
MEAN, INVERSE_STD, SCALE, SHIFT = range(4)

# Floats between threads' scratch areas. Within a page, prefetchers make them steal cache lines.
GAP = 1024


@helper
def padded(channels: int) -> int:
    return (channels + LANES - 1) // LANES * LANES


@helper
def share(count: int, thread: int, threads: int) -> tuple[int, int]:
    return count * thread // threads, count * (thread + 1) // threads


@helper
def _linear_range(activation: int) -> tuple[Vector, Vector]:
    low = -math.inf if activation == LINEAR else 0.0
    return splat(low), splat(6.0 if activation == RELU6 else math.inf)


@helper
def activate(z: Vector, activation: int) -> Vector:
    if activation == HARDSWISH:
        return z * clamp(fma(z, splat(1 / 6), splat(0.5)), splat(0.0), splat(1.0))
    low, high = _linear_range(activation)
    return clamp(z, low, high)


@helper
def through_activation(gradient: Vector, z: Vector, activation: int) -> Vector:
    if activation == HARDSWISH:
        curve = zero_outside(z, splat(-3.0), splat(3.0), fma(z, splat(1 / 3), splat(-0.5)))
        return zero_outside(z, splat(-3.0), splat(math.inf), fma(gradient, curve, gradient))
    low, high = _linear_range(activation)
    return zero_outside(z, low, high, gradient)


@helper
def table_row(table: int, row: int, channel: int, channels: int) -> Vector:
    return load(table, row * padded(channels) + channel)


@helper
def own(scratch: int, length: int, thread: int) -> int:
    """The address of a thread's `length` floats."""
    return scratch + 4 * (GAP + thread * (length + GAP))


@helper
def add_sums(own_sums: int, channel: int, channels: int, first: Vector, second: Vector) -> None:
    store(own_sums, channel, load(own_sums, channel) + first)
    at = padded(channels) + channel
    store(own_sums, at, load(own_sums, at) + second)


@helper
def _total(sums: int, which: int, channel: int, channels: int, threads: int) -> float:
    total, width = 0.0, padded(channels)
    for thread in range(threads):
        total += load_float(own(sums, 2 * width, thread), which * width + channel)
    return total


@worker
def clear(address: int, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(address, at, splat(0.0))


@helper
def own_cleared(scratch: int, length: int, thread: int) -> int:
    address = own(scratch, length, thread)
    clear(address, 0, length)
    return address


# Pixels summed in registers before one addition to memory.
_RUN = 16


@helper
def _runs_backwards(start: int, stop: int) -> range:
    """Sums start at the end, which the layer before has just left in the cache."""
    return range(start + (stop - start - 1) // _RUN * _RUN, start - 1, -_RUN)


@helper
def _prefetch_next_run(address: int, run: int, pixel: int, channel: int, channels: int) -> None:
    prefetch(address, (run - 2 * _RUN) * channels + channel * _RUN + (pixel - run) * LANES)


@worker
def _moments(x: int, sums: int, pixels: int, channels: int, thread: int, threads: int) -> None:
    sums = own_cleared(sums, 2 * padded(channels), thread)
    start, stop = share(pixels, thread, threads)
    for run in _runs_backwards(start, stop):
        for channel in range(0, channels, LANES):
            lanes = channels - channel
            # Measuring from the first pixel avoids cancellation when the mean dwarfs the spread.
            origin = load_lanes(x, channel, lanes)
            first = second = splat(0.0)
            for pixel in range(run, min(run + _RUN, stop)):
                _prefetch_next_run(x, run, pixel, channel, channels)
                offset = load_lanes(x, pixel * channels + channel, lanes) - origin
                first, second = first + offset, fma(offset, offset, second)
            add_sums(sums, channel, channels, first, second)


@kernel
def fill_table(
    x: int,
    table: int,
    sums: int,
    parameters: tuple[int, int, int, int],
    pixels: int,
    channels: int,
    training: bool,
    momentum: float,
    eps: float,
    threads: int,
) -> None:
    """Fill `table` from the batch, moving the running statistics, or else from those."""
    weight, bias, running_mean, running_variance = parameters
    if training:
        for thread in prange(threads):
            _moments(x, sums, pixels, channels, thread + 0, threads)
    width = padded(channels)
    clear(table, 0, 4 * width)
    for channel in range(channels):
        mean = load_float(running_mean, channel)
        variance = load_float(running_variance, channel)
        if training:
            offset = _total(sums, 0, channel, channels, threads) / pixels
            spread = _total(sums, 1, channel, channels, threads) / pixels - offset * offset
            spread = 0.0 if spread < 0 else spread
            centre = load_float(x, channel) + offset
            unbiased = spread * pixels / (pixels - 1)
            store_float(running_mean, channel, mean + momentum * (centre - mean))
            store_float(running_variance, channel, variance + momentum * (unbiased - variance))
            mean, variance = centre, spread
        inverse_std = 1 / math.sqrt(variance + eps)
        scale = load_float(weight, channel) * inverse_std
        store_float(table, MEAN * width + channel, mean)
        store_float(table, INVERSE_STD * width + channel, inverse_std)
        store_float(table, SCALE * width + channel, scale)
        store_float(table, SHIFT * width + channel, load_float(bias, channel) - mean * scale)


@worker
def _normalize(
    x: int, y: int, table: int, activation: int, start: int, stop: int, channels: int
) -> None:
    for pixel in range(start, stop):
        for channel in range(0, channels, LANES):
            at, lanes = pixel * channels + channel, channels - channel
            scale = table_row(table, SCALE, channel, channels)
            z = fma(load_lanes(x, at, lanes), scale, table_row(table, SHIFT, channel, channels))
            store_lanes(y, at, lanes, activate(z, activation))


@kernel
def normalize(
    x: int, y: int, table: int, activation: int, pixels: int, channels: int, threads: int
) -> None:
    for thread in prange(threads):
        start, stop = share(pixels, thread + 0, threads)
        _normalize(x, y, table, activation, start, stop, channels)


@worker
def _gradient_sums(
    x: int,
    dy: int,
    table: int,
    sums: int,
    activation: int,
    pixels: int,
    channels: int,
    thread: int,
    threads: int,
) -> None:
    sums = own_cleared(sums, 2 * padded(channels), thread)
    start, stop = share(pixels, thread, threads)
    for run in _runs_backwards(start, stop):
        for channel in range(0, channels, LANES):
            lanes = channels - channel
            mean = table_row(table, MEAN, channel, channels)
            scale = table_row(table, SCALE, channel, channels)
            shift = table_row(table, SHIFT, channel, channels)
            first = second = splat(0.0)
            for pixel in range(run, min(run + _RUN, stop)):
                _prefetch_next_run(x, run, pixel, channel, channels)
                _prefetch_next_run(dy, run, pixel, channel, channels)
                at = pixel * channels + channel
                value = load_lanes(x, at, lanes)
                z = fma(value, scale, shift)
                dz = through_activation(load_lanes(dy, at, lanes), z, activation)
                first, second = first + dz, fma(dz, value - mean, second)
            add_sums(sums, channel, channels, first, second)


@worker
def _input_gradient(
    x: int,
    dy: int,
    dx: int,
    table: int,
    means: int,
    activation: int,
    start: int,
    stop: int,
    channels: int,
) -> None:
    for pixel in range(start, stop):
        for channel in range(0, channels, LANES):
            at, lanes = pixel * channels + channel, channels - channel
            value = load_lanes(x, at, lanes)
            scale = table_row(table, SCALE, channel, channels)
            z = fma(value, scale, table_row(table, SHIFT, channel, channels))
            dz = through_activation(load_lanes(dy, at, lanes), z, activation)
            centred = value - table_row(table, MEAN, channel, channels)
            slope = table_row(means, 1, channel, channels)
            correction = fma(centred, slope, table_row(means, 0, channel, channels))
            store_lanes(dx, at, lanes, scale * (dz - correction))


@kernel
def backward(
    x: int,
    dy: int,
    dx: int,
    d_weight: int,
    d_bias: int,
    table: int,
    sums: int,
    summed: bool,
    activation: int,
    pixels: int,
    channels: int,
    threads: int,
) -> None:
    """All three gradients. With `summed`, an earlier kernel has filled `sums`. `dx` may be `dy`."""
    if not summed:
        for thread in prange(threads):
            _gradient_sums(x, dy, table, sums, activation, pixels, channels, thread + 0, threads)
    width = padded(channels)
    # The first thread's sums are spent here, and make room for the means that every pixel needs.
    means = own(sums, 2 * width, 0)
    for channel in range(channels):
        inverse_std = load_float(table, INVERSE_STD * width + channel)
        bias_gradient = _total(sums, 0, channel, channels, threads)
        weight_gradient = _total(sums, 1, channel, channels, threads) * inverse_std
        store_float(d_bias, channel, bias_gradient)
        store_float(d_weight, channel, weight_gradient)
        store_float(means, channel, bias_gradient / pixels)
        store_float(means, width + channel, weight_gradient * inverse_std / pixels)
    for thread in prange(threads):
        start, stop = share(pixels, thread + 0, threads)
        _input_gradient(x, dy, dx, table, means, activation, start, stop, channels)
