# @package _global_
# libri_giga with a few hours of speech and a small model, for a CPU.
defaults:
  - libri_giga
  - override /encoder: small
  - _self_

name: libri_giga_mini
corpora:
  libri:
    train: ${data_root}/LibriSpeech/train-clean-5
    valid: null
    test: ${data_root}/LibriSpeech/test-other
    hold_out: 0.04
    download: https://www.openslr.org/31 (train-clean-5) and https://www.openslr.org/12
  giga:
    train: {part: S}
batch:
  max_seconds: 50
loss:
  warmup_steps: 500
optim:
  lr: 2e-3
  warmup_steps: 200
checkpoints:
  every_minutes: 5
trainer:
  devices: 1
  max_time: "00:00:20:00"
  val_check_interval: 500
  log_every_n_steps: 20
