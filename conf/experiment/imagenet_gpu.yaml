# @package _global_
# proxyless search experiment=imagenet_gpu data.root=ILSVRC2012
defaults:
  - imagenet_mobile
  - override /hardware: gpu
