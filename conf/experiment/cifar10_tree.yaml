# @package _global_
# proxyless search experiment=cifar10_tree
# The space, Cutout, DropPath and 600 epochs are the paper's. The authors released no CIFAR-10
# search, so every other value is this project's choice.
defaults:
  - override /data: cifar10
  - override /space: pyramid_tree
  - override /hardware: none
  - override /algorithm: gradient
  - override /optimizer: sgd

data:
  batch_size: 64
  cutout: 0.5
  warmup_epochs: 50
  search_epochs: 150
  retrain_epochs: 600
algorithm:
  every: 5
optimizer:
  lr: 0.1
  weight_decay: 1.0e-4
  label_smoothing: 0
  drop_path: 0.2
  ramp: 0.005
