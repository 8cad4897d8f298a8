# About 75 M parameters.
kind: conformer
layers: 12
width: 512
attention_heads: 8
feed_forward: 2048
kernel_size: 31
subsampling_channels: 128
dropout: 0.1
half_rate_layers: 8
