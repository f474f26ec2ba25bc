# proxyless search hardware=gpu
# This machine's CUDA device. This target has not yet run on a GPU.
defaults:
  - base_hardware
  - _self_

name: gpu
batch: 8
runtime: torch
