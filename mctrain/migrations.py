"""All that knows of older checkpoints and run folders. Each is upgraded once, when it is read."""

from typing import Any

FORMAT_VERSION = 2


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of any earlier format up to `FORMAT_VERSION`, in place."""
    if checkpoint["mctrain_format"] == 1:
        spec = checkpoint["spec"]
        spec["segment_seconds"] = spec.pop("piece_seconds", 30.0)
    checkpoint["mctrain_format"] = FORMAT_VERSION
