# proxyless search data=folder data.root=photos hardware=cpu budget_ms=0.5
defaults:
  - common
  - space: small
  - data: digits
  - hardware: cpu
  - algorithm: gradient
  - optimizer: sgd
  - trainer: base_trainer
  - experiment: null
