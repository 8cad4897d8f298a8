# @package _global_
# Fresh heads on a frozen wav2vec 2.0 encoder, with the data of libri_giga_mini.
defaults:
  - libri_giga_mini
  - override /encoder: wav2vec2
  - _self_

name: libri_wav2vec2
freeze_encoder: true
corpora:
  libri: {weight: 0.7}
  giga: {weight: 0.3, valid: null, test: null}
head:
  transducer:
    weight: 0
  ctc:
    weight: 1
  timing:
    weight: 1
batch:
  max_seconds: 20 # the heads gain more from steps than from audio
  max_cut_seconds: 20
optim:
  lr: 5e-3
  warmup_steps: 20
validation:
  max_utterances: 20
trainer:
  max_time: null
  max_steps: 1400
  val_check_interval: 700
