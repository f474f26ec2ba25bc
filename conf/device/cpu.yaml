# proxyless profile device=cpu
defaults:
  - /hardware/base_hardware@_here_
  - _self_

name: cpu
