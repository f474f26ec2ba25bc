# proxyless search data=synthetic data.samples=2048 data.classes=100
# Noise, for timing only.
defaults:
  - base_data
  - _self_

name: synthetic
batch_size: 64
warmup_epochs: 1
search_epochs: 1
retrain_epochs: 1
