# @package _global_
# proxyless search experiment=imagenet_mobile data.root=ILSVRC2012
# The settings of the authors' ImageNet code. They give no lambda2 in this project's units.
defaults:
  - override /data: imagenet
  - override /space: proxyless
  - override /hardware: mobile
  - override /algorithm: gradient
  - override /optimizer: sgd

algorithm:
  every: 5
  lr: 1.0e-3
  weight_lr_factor: 0.5
optimizer:
  lr: 0.05
  momentum: 0.9
  weight_decay: 4.0e-5
  label_smoothing: 0.1
  ramp: 0
