# proxyless profile device=cpu
defaults:
  - common
  - space: small
  - data: digits
  - device: cpu
