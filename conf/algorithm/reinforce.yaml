# proxyless search algorithm=reinforce
defaults:
  - base_reinforce
  - _self_

name: reinforce
every: 3
