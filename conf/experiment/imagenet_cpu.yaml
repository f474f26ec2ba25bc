# @package _global_
# proxyless search experiment=imagenet_cpu data.root=ILSVRC2012
defaults:
  - imagenet_mobile
  - override /hardware: cpu
