# proxyless export model=runs/r format=onnx
defaults:
  - common
  - space: null  # listed because other groups may override it
  - data: digits
  - hardware: cpu
