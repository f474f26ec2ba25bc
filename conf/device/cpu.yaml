# proxyless profile device=cpu
defaults:
  - /hardware/cpu@_here_
