# proxyless search space=proxyless
# The paper's ImageNet space: 21 MBConv slots.
defaults:
  - base_mobile_space
  - _self_

resolution: 224
stem: 32
stem_stride: 2
first_block: 16
widths: [24, 40, 80, 96, 192, 320]
depths: [4, 4, 4, 4, 4, 1]
strides: [2, 2, 2, 1, 2, 1]
head: 1280
kernels: [3, 5, 7]
expansions: [3, 6]
skip: true
