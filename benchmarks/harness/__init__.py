"""What the loss and training-step benchmarks share: workloads, baselines and meters."""
