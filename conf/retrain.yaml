# proxyless retrain arch=runs/s
defaults:
  - common
  - space: null  # listed because other groups may override it
  - algorithm: null
  - data: digits
  - hardware: cpu
  - optimizer: sgd
  - trainer: base_trainer
  - experiment: null
