# proxyless search hardware=none
# Accuracy alone.
defaults:
  - base_hardware
  - _self_

name: none
