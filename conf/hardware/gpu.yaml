# proxyless search hardware=gpu hardware.profile=gpu_table.yaml
# A GPU, priced from a profile or table made elsewhere.
defaults:
  - base_hardware
  - _self_

name: gpu
batch: 8
