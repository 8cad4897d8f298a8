# About 2 M parameters.
kind: conformer
layers: 4
width: 144
attention_heads: 4
feed_forward: 512
kernel_size: 15
subsampling_channels: 32
dropout: 0.0
half_rate_layers: 2
