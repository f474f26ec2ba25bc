# proxyless search space=pyramid_tree space.blocks=2 space.features=128
# The paper's CIFAR-10 space: 12 slots in each of 3 x B blocks.
defaults:
  - base_tree_space
  - _self_

resolution: 32
blocks: 18
features: 400
candidates:
  - {op: identity}
  - {op: separable, kernel: 3}
  - {op: separable, kernel: 5}
  - {op: separable, kernel: 7}
  - {op: separable, kernel: 3, dilation: 2}
  - {op: pool, kind: avg}
  - {op: pool, kind: max}
