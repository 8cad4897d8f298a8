# @package _global_
# an4_fsdd with an encoder that can stream.
defaults:
  - an4_fsdd
  - _self_

name: an4_fsdd_streaming
encoder:
  streaming: true
trainer:
  max_steps: 2000
