# proxyless search hardware=mobile
# An estimate for a Pixel 1. With hardware.benchmark=FILE, the attached Android phone instead.
defaults:
  - base_hardware
  - _self_

name: mobile
profile: pixel1
runtime: litert
rounds: 3
