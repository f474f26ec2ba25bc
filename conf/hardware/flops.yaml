# proxyless search hardware=flops
# Multiply-accumulates stand in for latency.
defaults:
  - base_hardware
  - _self_

name: flops
