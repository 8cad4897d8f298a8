"""The networks, and the checkpoint that holds them. Models compute, and do nothing else."""
