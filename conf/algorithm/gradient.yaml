# proxyless search algorithm=gradient
defaults:
  - base_gradient
  - _self_

name: gradient
