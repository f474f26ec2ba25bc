# proxyless report run=runs/r
defaults:
  - common
