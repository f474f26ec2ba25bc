# proxyless profile device=board device.host=pi@raspberrypi.local
defaults:
  - /hardware/board@_here_
