"""The command line. Typer and Hydra are used here alone."""
