# @package _global_
# All of LibriSpeech with GigaSpeech XL, a head each, for GPUs of 40 GB or more.
defaults:
  - override /encoder: large

name: libri_giga
corpora:
  libri:
    train:
      - ${data_root}/LibriSpeech/train-clean-100
      - ${data_root}/LibriSpeech/train-clean-360
      - ${data_root}/LibriSpeech/train-other-500
    valid: ${data_root}/LibriSpeech/dev-other
    test:
      clean: ${data_root}/LibriSpeech/test-clean
      other: ${data_root}/LibriSpeech/test-other
    weight: 0.2
    download: https://www.openslr.org/12
  giga:
    train: {path: "${data_root}/GigaSpeech/GigaSpeech.json", part: XL}
    valid: {path: "${data_root}/GigaSpeech/GigaSpeech.json", part: DEV}
    test: {path: "${data_root}/GigaSpeech/GigaSpeech.json", part: TEST}
    weight: 0.8
    download: https://github.com/SpeechColab/GigaSpeech
mix:
  until: libri
batch:
  max_seconds: 600
  max_cut_seconds: 25
features:
  cache: fill
noise:
  source: ${data_root}/musan
  optional: true
augment:
  frequency_mask_bins: 27
  time_mask_share: 0.15
  time_mask_seconds: 0.8
loss:
  warmup_steps: 3000
optim:
  lr: 8e-4
  warmup_steps: 5000
checkpoints:
  every_minutes: 30
trainer:
  devices: auto
  max_epochs: 90 # icefall has 30, each with LibriSpeech at three speeds
  val_check_interval: 3000
  log_every_n_steps: 50
