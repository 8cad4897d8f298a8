# @package _global_
# Real speech at 16 kHz and 8 kHz, small enough for a laptop.
defaults:
  - override /encoder: small

name: an4_fsdd
corpora:
  an4:
    train: {path: "${data_root}/an4", part: train}
    test: {path: "${data_root}/an4", part: test}
    hold_out: 0.06
    weight: 0.8
    download: https://github.com/cmusphinx/an4
  fsdd:
    train: {path: "${data_root}/fsdd", part: train}
    test: {path: "${data_root}/fsdd", part: test}
    hold_out: 0.06
    weight: 0.2
    download: https://github.com/Jakobovski/free-spoken-digit-dataset
encoder:
  half_rate_layers: 0 # on cuts this short they save no time
head:
  tokenizer:
    size: 250 # so that most of AN4's words are one token
  ctc:
    weight: 0.5
batch:
  max_seconds: 30
augment:
  frequency_mask_bins: 15
  time_mask_share: 0.15
  time_mask_seconds: 0.15
loss:
  band: 3
  warmup_steps: 300
optim:
  lr: 4e-3
  warmup_steps: 100
  weight_decay: 0.1
trainer:
  max_steps: 2400
  val_check_interval: 400
