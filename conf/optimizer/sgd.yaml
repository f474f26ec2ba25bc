# proxyless retrain optimizer=sgd
defaults:
  - base_optimizer
  - _self_

name: sgd
lr: 0.1
weight_decay: 5.0e-4
