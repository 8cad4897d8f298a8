# @package _global_
# an4_fsdd made small enough to compare settings over several seeds. Every run hears equal audio.
defaults:
  - an4_fsdd
  - _self_

name: an4_fsdd_study
corpora:
  an4: {hold_out: 0.15}
  fsdd: {hold_out: 0.1}
encoder:
  width: 96
  attention_heads: 3
  feed_forward: 256
  subsampling_channels: 16
  half_rate_layers: 2
head:
  transducer: {width: 144}
mix:
  epoch_hours: 1
loss:
  warmup_steps: 200
trainer:
  max_steps: null
  max_epochs: 6
  val_check_interval: 200
