# About 0.2 M parameters.
kind: conformer
layers: 2
width: 64
attention_heads: 2
feed_forward: 256
kernel_size: 15
subsampling_channels: 16
dropout: 0.0
half_rate_layers: 0
