"""`python train.py +recipe=demo` is `mctrain train +recipe=demo`."""

import sys

from mctrain.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
