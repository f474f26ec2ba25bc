# proxyless search algorithm=random budget_ms=0.3
defaults:
  - base_algorithm
  - _self_

name: random
