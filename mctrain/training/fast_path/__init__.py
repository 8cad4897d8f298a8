"""Training a Conformer on a GPU: one packed shape, compiled layers, and CUDA graphs."""
