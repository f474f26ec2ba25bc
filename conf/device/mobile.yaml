# proxyless profile device=mobile device.benchmark=benchmark_model
defaults:
  - /hardware/mobile@_here_
  - _self_

profile: null
