# proxyless predict model=runs/r images=new_photos
defaults:
  - common
  - space: null  # listed because other groups may override it
  - data: digits
  - trainer: base_trainer
