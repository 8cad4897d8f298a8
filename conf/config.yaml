# What every run starts from. docs/config.md lists the settings and their defaults.
defaults:
  - schema # the defaults of the dataclasses in mctrain/config/schema.py
  - encoder: small
  - optimizer: muon
  - scheduler: wsd
  - logger: tensorboard
  - callbacks: null
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: run
run_dir: runs/${name}/${now:%Y-%m-%d_%H-%M-%S}
data_root: ${oc.env:MCTRAIN_DATA,data}

trainer:
  devices: 1
  precision: auto # bf16-mixed where the hardware has it, else 32-true
  gradient_clip_val: 5.0
  val_check_interval: 500
  log_every_n_steps: 20

hydra:
  sweep:
    dir: ${run_dir}
    subdir: ${hydra.job.num}
  output_subdir: null
