# proxyless search data=folder data.root=photos budget_ms=0.3
# A timm backbone whose blocks may be narrowed, simplified or skipped.
defaults:
  - base_pretrained_space
  - _self_

resolution: 128
