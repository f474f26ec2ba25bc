# proxyless profile device=gpu
defaults:
  - /hardware/gpu@_here_
