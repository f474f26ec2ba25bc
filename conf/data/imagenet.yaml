# proxyless search data=imagenet data.root=ILSVRC2012
# The official validation set is the test split; about 50,000 training images validate.
defaults:
  - base_data
  - _self_
  - override /space@_global_.space: proxyless

name: imagenet
resolution: 224
batch_size: 256
val_fraction: 0.039
augment: crop
min_crop_area: 0.08
warmup_epochs: 40
search_epochs: 120
retrain_epochs: 300
