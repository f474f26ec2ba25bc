# proxyless search hardware=board hardware.host=pi@raspberrypi.local
# A Linux board, over ssh.
defaults:
  - base_hardware
  - _self_

name: board
rounds: 3
