# proxyless search data=digits
# 1,797 handwritten digits of 8 px from the UCI repository, embedded in scikit-learn.
defaults:
  - base_data
  - _self_

name: digits
resolution: 32
flip: false
batch_size: 64
warmup_epochs: 4
search_epochs: 8
retrain_epochs: 12
