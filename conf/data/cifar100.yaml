# proxyless search data=cifar100
defaults:
  - base_data
  - _self_

name: cifar100
resolution: 32
batch_size: 128
mean: [0.5071, 0.4865, 0.4409]
std: [0.2673, 0.2564, 0.2762]
warmup_epochs: 6
search_epochs: 15
retrain_epochs: 100
