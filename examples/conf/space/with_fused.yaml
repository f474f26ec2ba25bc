# proxyless search plugin=examples/fused_mbconv.py --config-dir examples/conf space=with_fused
defaults:
  - small
  - _self_

widths: [32, 64]
depths: [2, 3]
strides: [2, 2]
kernels: [3, 5]
extra:
  - {op: fused_mbconv, expansion: 2}
