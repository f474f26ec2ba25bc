"""How the kernels are compiled, and the threads that they run on."""

import numba
import torch

helper = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False)
worker = numba.njit(error_model="numpy", no_cpython_wrapper=True, _nrt=False)
# Numba's cache notices edits only in a kernel's own file. After others, delete __pycache__.
kernel = numba.njit(parallel=True, cache=True, error_model="numpy")

THREADS = torch.get_num_threads()
numba.set_num_threads(min(THREADS, numba.config.NUMBA_NUM_THREADS))
# Starting Numba's pool resets the OpenMP runtime that it shares with PyTorch.
torch.set_num_threads(THREADS)
