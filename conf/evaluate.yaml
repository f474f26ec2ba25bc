# proxyless evaluate model=runs/r
defaults:
  - common
  - space: null  # listed because other groups may override it
  - data: digits
  - hardware: cpu
  - trainer: base_trainer
