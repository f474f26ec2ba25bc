# proxyless search hardware=mobile
# An estimate for a Pixel 1; no phone is needed.
defaults:
  - base_hardware
  - _self_

name: mobile
profile: pixel1
