# @package _global_
# proxyless search experiment=imagenet_reinforce data.root=ILSVRC2012
defaults:
  - imagenet_mobile
  - override /algorithm: reinforce

lambda2: 0.1
algorithm:
  every: 16  # 300 updates in an epoch of 4,800 steps
  samples: 10
