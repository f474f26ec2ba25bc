# @package _global_
# proxyless search experiment=imagenet_gpu data.root=ILSVRC2012 hardware.profile=gpu_table.yaml
# The paper timed a V100 at batch 8 but published no table for it, so bring a profile.
defaults:
  - imagenet_mobile
  - override /hardware: gpu
