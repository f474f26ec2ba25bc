# proxyless retrain optimizer=adamw
defaults:
  - base_optimizer
  - _self_

name: adamw
lr: 0.004
weight_decay: 0.05
