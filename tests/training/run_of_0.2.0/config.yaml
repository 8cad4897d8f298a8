name: run
run_dir: run
data_root: data
encoder:
  layers: 3
  width: 8
  attention_heads: 2
  feed_forward: 8
  kernel_size: 15
  subsampling_channels: 2
  dropout: 0.0
  half_rate_layers: 1
  streaming: false
  kind: conformer
trainer:
  devices: 1
  precision: 32-true
  gradient_clip_val: 5.0
  val_check_interval: 6
  log_every_n_steps: 6
  max_steps: 12
  accelerator: cpu
corpora:
  digits:
    train:
      path: synthetic:digits
      part: valid
      origin: null
      supervisions: null
    valid: null
    test: null
    hold_out: 0.1
    weight: null
    head: null
    download: null
head:
  weight: 1.0
  text:
    form: NFC
    case: upper
    punctuation: drop
  tokenizer:
    kind: auto
    size: 500
    file: null
    name: null
  transducer:
    weight: 1.0
    width: null
    context: 2
  ctc:
    weight: 0.0
    topology: standard
  mmi:
    weight: 0.0
    topology: compact
    min_count: 2
    denominator_scale: 1.0
    warmup_steps: 500
    max_gigabytes: 4.0
  timing:
    weight: 0.1
heads: {}
mix:
  unit: seconds
  until: total
  epoch_hours: null
  temperature: 1.0
  batches: mixed
  sampler: plan
batch:
  max_seconds: 12.0
  max_tokens: null
  max_lattice: null
  size_rules: null
  min_cut_seconds: 0.1
  max_cut_seconds: 40.0
augment:
  speeds:
  - 0.9
  - 1.0
  - 1.1
  frequency_masks: 2
  frequency_mask_bins: 20
  time_mask_share: 0.1
  time_mask_seconds: 0.3
noise:
  source: null
  probability: 0.5
  min_snr: 10.0
  max_snr: 20.0
data:
  cache_dir: cache
  workers: null
  allow_commands: false
  max_unknown_rate: 0.02
loss:
  band: 5
  lm_scale: 0.25
  am_scale: 0.0
  variant: modified
  delay_penalty: 0.0
  backend: native
  simple_weight: 0.5
  warmup_steps: 500
optim:
  lr: 0.003
  encoder_lr_scale: 0.5
  weight_decay: 0.01
  warmup_steps: 4
  decay_share: 0.01
validation:
  max_utterances: 1000
checkpoints:
  every_steps: null
  every_minutes: 5.0
  keep_best: 1
skips:
  max_share: 0.05
  spare: 20
alignments:
  every_steps: null
  pictures: 2
init_from: null
freeze_encoder: false
seed: 0
