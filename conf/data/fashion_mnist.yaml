# proxyless search data=fashion_mnist
defaults:
  - base_data
  - _self_

name: fashion_mnist
resolution: 28
batch_size: 128
mean: [0.286, 0.286, 0.286]
std: [0.353, 0.353, 0.353]
warmup_epochs: 2
search_epochs: 5
retrain_epochs: 20
