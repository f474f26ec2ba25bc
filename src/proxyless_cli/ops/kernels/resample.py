"""Bilinear resampling along each axis in turn, straight from uint8."""

import numpy as np
from numba import prange

from proxyless_cli.ops.kernels.jit import kernel


@kernel
def resample(pixels: np.ndarray, lines: np.ndarray, out: np.ndarray) -> None:
    """`pixels` and `out` are (image, row, column times RGB). `lines` is (image, x or y, step)."""
    last = pixels.shape[1] - 1
    for image in prange(len(pixels)):
        columns = lines[image, 0]
        starts: np.ndarray = np.empty(len(columns), np.uint32)
        shares: np.ndarray = np.empty(len(columns), np.float32)
        for column, x in enumerate(columns):
            starts[column] = 3 * min(int(x), last - 1)
            shares[column] = x - min(int(x), last - 1)
        blended = np.empty(pixels.shape[2], np.float32)
        for row, y in enumerate(lines[image, 1]):
            top = min(int(y), last - 1)
            above, below, share = pixels[image, top], pixels[image, top + 1], np.float32(y - top)
            for at in range(len(blended)):
                blended[at] = above[at] + share * (np.float32(below[at]) - np.float32(above[at]))
            result = out[image, row]
            for column in range(len(columns)):
                for colour in range(3):
                    left = blended[starts[column] + colour]
                    right = blended[starts[column] + colour + 3]
                    result[3 * column + colour] = left + shares[column] * (right - left)
