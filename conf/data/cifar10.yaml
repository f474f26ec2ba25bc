# proxyless search data=cifar10
defaults:
  - base_data
  - _self_

name: cifar10
resolution: 32
batch_size: 128
mean: [0.4914, 0.4822, 0.4465]
std: [0.247, 0.2435, 0.2616]
warmup_epochs: 4
search_epochs: 10
retrain_epochs: 60
