# proxyless search space=small
# Eleven MBConv slots for images of about 32 px.
defaults:
  - base_mobile_space
  - _self_

resolution: 32
stem: 16
stem_stride: 1
first_block: 16
widths: [32, 48, 96, 160]
depths: [3, 4, 3, 1]
strides: [2, 2, 2, 1]
head: 512
kernels: [3, 5, 7]
expansions: [3, 6]
skip: true
share_weights: true
