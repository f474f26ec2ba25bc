# proxyless retrain optimizer=sgd
defaults:
  - base_optimizer
  - _self_

name: sgd
scratch_lr: 0.1
finetune_lr: 0.003
weight_decay: 5.0e-4
