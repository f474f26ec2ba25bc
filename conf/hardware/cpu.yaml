# proxyless search hardware=cpu
# This machine, on ONNX Runtime.
defaults:
  - base_hardware
  - _self_

name: cpu
