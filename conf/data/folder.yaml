# proxyless search data=folder data.root=photos
defaults:
  - base_data
  - _self_
  - override /space@_global_.space: pretrained

name: folder
batch_size: 64
warmup_epochs: 4
search_epochs: 8
retrain_epochs: 30
stretch_below: 10000
