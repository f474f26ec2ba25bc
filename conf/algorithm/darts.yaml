# proxyless search algorithm=darts
defaults:
  - base_algorithm
  - _self_

name: darts
