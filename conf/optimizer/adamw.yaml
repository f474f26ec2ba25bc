# proxyless retrain optimizer=adamw
defaults:
  - base_optimizer
  - _self_

name: adamw
scratch_lr: 0.004
finetune_lr: 0.0005
weight_decay: 0.05
