# About 20 M parameters.
kind: conformer
layers: 12
width: 256
attention_heads: 4
feed_forward: 1024
kernel_size: 31
subsampling_channels: 64
dropout: 0.1
half_rate_layers: 8
