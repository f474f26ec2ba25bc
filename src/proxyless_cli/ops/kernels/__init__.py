"""Numba kernels for float32 channels-last training on CPU."""
