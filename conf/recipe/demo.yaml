# @package _global_
# Two small corpora of synthetic speech, generated on first use.
defaults:
  - override /encoder: tiny

name: demo
corpora:
  a: # strings of 2 to 7 digits
    train: {path: "synthetic:digits", part: train}
    valid: {path: "synthetic:digits", part: valid}
    test: {path: "synthetic:digits", part: test}
    weight: 0.6
  b: # 1 to 3 command words
    train: {path: "synthetic:commands", part: train}
    valid: {path: "synthetic:commands", part: valid}
    test: {path: "synthetic:commands", part: test}
    weight: 0.4
head:
  tokenizer:
    size: 40 # with whole words for tokens, greedy search drops a word that is said twice
batch:
  max_seconds: 20
augment:
  frequency_mask_bins: 10
  time_mask_share: 0.03
  time_mask_seconds: 0.08
loss:
  warmup_steps: 200
optim:
  lr: 4e-3
  warmup_steps: 100
trainer:
  max_steps: 800
  val_check_interval: 200
