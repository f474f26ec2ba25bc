# Included by every command. Runs write their own folder and log, so Hydra's are turned off.
defaults:
  - base_settings
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
  output_subdir: null
  job:
    chdir: false
