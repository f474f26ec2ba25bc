# proxyless search algorithm=one_shot
defaults:
  - base_one_shot
  - _self_

name: one_shot
