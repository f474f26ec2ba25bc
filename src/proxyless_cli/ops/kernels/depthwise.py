"""A depthwise convolution that applies the BatchNorm and activation before it on the fly.

Each thread takes whole images. It keeps the few rows that the filter spans in a *ring*, laid out
(channel block, row, column, lane) with zeros at both sides, so tensors are read once, in order.
The normalised input is never stored: the backward pass recomputes it in registers.
"""

from typing import NamedTuple

from numba import prange

from proxyless_cli.ops.kernels.jit import helper, kernel, worker
from proxyless_cli.ops.kernels.norm import (
    MEAN,
    SCALE,
    SHIFT,
    activate,
    add_sums,
    clear,
    own,
    own_cleared,
    padded,
    share,
    table_row,
    through_activation,
)
from proxyless_cli.ops.kernels.vector import (
    LANES,
    Vector,
    fma,
    load,
    load_float,
    load_lanes,
    prefetch,
    splat,
    store,
    store_float,
    store_lanes,
)

# Columns computed together, each in a register of its own.
TILE = 4


class Geometry(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    size: int
    stride: int
    dilation: int
    padding: int
    ring_rows: int  # a power of two
    ring_columns: int


@helper
def _ring_at(g: Geometry, channel: int, row: int, column: int) -> int:
    slot = channel // LANES * g.ring_rows + (row & (g.ring_rows - 1))
    return (slot * g.ring_columns + column + g.padding) * LANES


@helper
def _tap_at(g: Geometry, channel: int, row: int, column: int) -> int:
    return channel * g.size * g.size + (row * g.size + column) * LANES


@worker
def _pack(weight: int, taps: int, g: Geometry) -> None:
    """(channel, row, column) to (channel block, row, column, lane)."""
    area = g.size * g.size
    clear(taps, (padded(g.channels) - LANES) * area, padded(g.channels) * area)
    for channel in range(g.channels):
        first = (channel & -LANES) * area + (channel & (LANES - 1))
        for tap in range(area):
            store_float(taps, first + tap * LANES, load_float(weight, channel * area + tap))


@worker
def _unpack_sum(d_taps: int, d_weight: int, g: Geometry, threads: int) -> None:
    area = g.size * g.size
    length = padded(g.channels) * area
    total = own(d_taps, length, 0)
    for thread in range(1, threads):
        for at in range(0, length, LANES):
            store(total, at, load(total, at) + load(own(d_taps, length, thread), at))
    for channel in range(g.channels):
        first = (channel & -LANES) * area + (channel & (LANES - 1))
        for tap in range(area):
            store_float(d_weight, channel * area + tap, load_float(total, first + tap * LANES))


@helper
def _own_ring(rings: int, g: Geometry, thread: int) -> int:
    return own_cleared(rings, padded(g.channels) * g.ring_rows * g.ring_columns, thread)


@helper
def _taps_within(g: Geometry, first: int, last: int, length: int) -> tuple[int, int]:
    """The taps that reach inside `length` from any window starting between `first` and `last`."""
    if g.dilation > 1:
        low, high = -(last // g.dilation), (length - 1 - first) // g.dilation + 1
    else:
        low, high = -last, length - first
    return max(0, low), min(g.size, high)


@worker
def _forward(
    x: int, y: int, taps: int, table: int, activation: int, ring: int, g: Geometry, image: int
) -> None:
    filled = 0
    step = g.stride * LANES
    for out_row in range(g.out_height):
        top = out_row * g.stride - g.padding
        while filled <= min(g.height - 1, top + 2 * g.padding):
            at = (image * g.height + filled) * g.width * g.channels
            for column in range(g.width):
                for channel in range(0, g.channels, LANES):
                    value = load_lanes(x, at + channel, g.channels - channel)
                    scale = table_row(table, SCALE, channel, g.channels)
                    z = fma(value, scale, table_row(table, SHIFT, channel, g.channels))
                    store(ring, _ring_at(g, channel, filled, column), activate(z, activation))
                at += g.channels
            filled += 1
        unread = (image * g.height + filled) * g.width * g.channels
        first_row, end_row = _taps_within(g, top, top, g.height)
        for column in range(0, g.out_width, TILE):
            count = min(TILE, g.out_width - column)
            left = column * g.stride - g.padding
            first, end = _taps_within(g, left, left + (count - 1) * g.stride, g.width)
            for channel in range(0, g.channels, LANES):
                y0 = y1 = y2 = y3 = splat(0.0)
                # While loops, because LLVM would unroll these for trip counts that never come.
                row = first_row
                while row < end_row:
                    at = _ring_at(g, channel, top + row * g.dilation, left + first * g.dilation)
                    tap, last = _tap_at(g, channel, row, first), _tap_at(g, channel, row, end)
                    while tap < last:
                        weight = load(taps, tap)
                        y0 = fma(weight, load(ring, at), y0)
                        y1 = fma(weight, load(ring, at + step), y1)
                        y2 = fma(weight, load(ring, at + 2 * step), y2)
                        y3 = fma(weight, load(ring, at + 3 * step), y3)
                        at += g.dilation * LANES
                        tap += LANES
                    row += 1
                at = (
                    (image * g.out_height + out_row) * g.out_width + column
                ) * g.channels + channel
                _store_tile(y, at, g.channels, g.channels - channel, count, y0, y1, y2, y3)
                _prefetch_tile(y, at + 2 * TILE * g.channels, g.channels)
                # The rows that the ring takes next arrive while this one is computed.
                for _ in range(g.stride * g.stride):
                    _prefetch_tile(x, unread, LANES)
                    unread += TILE * LANES


@helper
def _prefetch_tile(address: int, at: int, step: int) -> None:
    for column in range(TILE):
        prefetch(address, at + column * step)


@helper
def _store_tile(
    address: int,
    at: int,
    step: int,
    lanes: int,
    count: int,
    v0: Vector,
    v1: Vector,
    v2: Vector,
    v3: Vector,
) -> None:
    store_lanes(address, at, lanes, v0)
    if count > 1:
        store_lanes(address, at + step, lanes, v1)
    if count > 2:
        store_lanes(address, at + 2 * step, lanes, v2)
    if count > 3:
        store_lanes(address, at + 3 * step, lanes, v3)


@kernel
def forward(
    x: int,
    y: int,
    weight: int,
    taps: int,
    table: int,
    activation: int,
    rings: int,
    sizes: tuple[int, ...],
    threads: int,
) -> None:
    _pack(weight, taps, Geometry(*sizes))
    for thread in prange(threads):
        _forward_share(x, y, taps, table, activation, rings, sizes, thread + 0, threads)


@worker
def _forward_share(
    x: int,
    y: int,
    taps: int,
    table: int,
    activation: int,
    rings: int,
    sizes: tuple[int, ...],
    thread: int,
    threads: int,
) -> None:
    g = Geometry(*sizes)
    ring = _own_ring(rings, g, thread)
    start, stop = share(g.images, thread, threads)
    for image in range(start, stop):
        _forward(x, y, taps, table, activation, ring, g, image)


@helper
def _input_at(
    x: int, at: int, lanes: int, present: bool, scale: Vector, shift: Vector, activation: int
) -> tuple[Vector, Vector, Vector]:
    """The stored value, the activation's input and its output; zeros past the row's end."""
    if not present:
        return splat(0.0), splat(0.0), splat(0.0)
    value = load_lanes(x, at, lanes)
    z = fma(value, scale, shift)
    return value, z, activate(z, activation)


@worker
def _backward_row(
    x: int,
    dz: int,
    taps: int,
    d_taps: int,
    table: int,
    sums: int,
    activation: int,
    ring: int,
    g: Geometry,
    image: int,
    in_row: int,
) -> None:
    """Both gradients at once: each product needs the same shifted output gradients."""
    # Strides are 1 or 2, and dilation comes only with stride 1, so shifts replace divisions.
    halve = g.stride - 1
    reach = in_row + g.padding
    first_row = reach & halve
    while first_row < g.size and (reach - first_row * g.dilation) >> halve >= g.out_height:
        first_row += g.stride
    end_row = min(g.size, reach // g.dilation + 1)
    step = g.stride * g.channels
    # A tile's columns lie a stride apart, so that they meet the same taps.
    for start in range(0, g.width, TILE * g.stride):
        for column in range(start, min(start + g.stride, g.width)):
            count = min(TILE, (g.width - column + halve) >> halve)
            span = column + g.padding
            first = span & halve
            while first < g.size and (span - first * g.dilation) >> halve >= g.out_width:
                first += g.stride
            end = min(g.size, (span + (count - 1) * g.stride) // g.dilation + 1)
            for channel in range(0, g.channels, LANES):
                lanes = g.channels - channel
                at = ((image * g.height + in_row) * g.width + column) * g.channels + channel
                _prefetch_tile(x, at + 2 * TILE * step, step)
                _prefetch_tile(dz, at + 2 * TILE * step, step)
                scale = table_row(table, SCALE, channel, g.channels)
                shift = table_row(table, SHIFT, channel, g.channels)
                x0, z0, a0 = _input_at(x, at, lanes, count > 0, scale, shift, activation)
                x1, z1, a1 = _input_at(x, at + step, lanes, count > 1, scale, shift, activation)
                x2, z2, a2 = _input_at(x, at + 2 * step, lanes, count > 2, scale, shift, activation)
                x3, z3, a3 = _input_at(x, at + 3 * step, lanes, count > 3, scale, shift, activation)
                d0 = d1 = d2 = d3 = splat(0.0)
                row = first_row
                while row < end_row:
                    source = _ring_at(g, channel, (reach - row * g.dilation) >> halve, 0)
                    source += ((span - first * g.dilation) >> halve) * LANES
                    tap, last = _tap_at(g, channel, row, first), _tap_at(g, channel, row, end)
                    while tap < last:
                        g0, g1 = load(ring, source), load(ring, source + LANES)
                        g2, g3 = load(ring, source + 2 * LANES), load(ring, source + 3 * LANES)
                        weight = load(taps, tap)
                        d0, d1 = fma(weight, g0, d0), fma(weight, g1, d1)
                        d2, d3 = fma(weight, g2, d2), fma(weight, g3, d3)
                        if d_taps:
                            product = fma(a3, g3, fma(a2, g2, fma(a1, g1, a0 * g0)))
                            store(d_taps, tap, load(d_taps, tap) + product)
                        source -= g.dilation * LANES
                        tap += g.stride * LANES
                    row += g.stride
                zero = splat(0.0)
                d0 = through_activation(d0, z0, activation)
                d1 = through_activation(d1, z1, activation) if count > 1 else zero
                d2 = through_activation(d2, z2, activation) if count > 2 else zero
                d3 = through_activation(d3, z3, activation) if count > 3 else zero
                _store_tile(dz, at, step, lanes, count, d0, d1, d2, d3)
                mean = table_row(table, MEAN, channel, g.channels)
                moment = fma(d1, x1 - mean, d0 * (x0 - mean))
                moment = fma(d3, x3 - mean, fma(d2, x2 - mean, moment))
                add_sums(sums, channel, g.channels, (d0 + d1) + (d2 + d3), moment)


@worker
def _backward_share(
    x: int,
    dy: int,
    dz: int,
    taps: int,
    d_taps: int,
    table: int,
    sums: int,
    activation: int,
    rings: int,
    sizes: tuple[int, ...],
    thread: int,
    threads: int,
) -> None:
    g = Geometry(*sizes)
    ring = _own_ring(rings, g, thread)
    sums = own_cleared(sums, 2 * padded(g.channels), thread)
    if d_taps:
        d_taps = own_cleared(d_taps, padded(g.channels) * g.size * g.size, thread)
    start, stop = share(g.images, thread, threads)
    for image in range(start, stop):
        filled = 0
        for row in range(g.height):
            while filled <= min(g.out_height - 1, (row + g.padding) >> (g.stride - 1)):
                at = (image * g.out_height + filled) * g.out_width * g.channels
                for column in range(g.out_width):
                    for channel in range(0, g.channels, LANES):
                        gradient = load_lanes(dy, at + channel, g.channels - channel)
                        store(ring, _ring_at(g, channel, filled, column), gradient)
                    at += g.channels
                filled += 1
            _backward_row(x, dz, taps, d_taps, table, sums, activation, ring, g, image, row)


@kernel
def backward(
    x: int,
    dy: int,
    dz: int,
    d_weight: int,
    taps: int,
    d_taps: int,
    table: int,
    sums: int,
    activation: int,
    rings: int,
    sizes: tuple[int, ...],
    threads: int,
) -> None:
    """The gradient at BatchNorm's output, its `sums` and, unless `d_taps` is 0, the filter's."""
    for thread in prange(threads):
        _backward_share(
            x, dy, dz, taps, d_taps, table, sums, activation, rings, sizes, thread + 0, threads
        )
    if d_taps:
        _unpack_sum(d_taps, d_weight, Geometry(*sizes), threads)
