"""`python -m mctrain` is the `mctrain` command, as `torchrun -m` and Lightning's launcher need."""

from mctrain.cli.main import main

if __name__ == "__main__":
    main()
