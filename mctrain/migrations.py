"""All that knows of older checkpoints and run folders. Each is upgraded once, when it is read."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mctrain.run_files import METRICS

FORMAT_VERSION = 2


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of any earlier format up to `FORMAT_VERSION`, in place."""
    if checkpoint["mctrain_format"] == 1:
        spec = checkpoint["spec"]
        spec["segment_seconds"] = spec.pop("piece_seconds", 30.0)
        for head in spec["heads"]:
            head["text"] |= {"language": None, "merge_letters": True}
    checkpoint["mctrain_format"] = FORMAT_VERSION


def read_metrics(folder: Path) -> dict[str, dict[int, float]]:
    """Each tag's values by step, from a run folder. Of two values for a step, the later wins."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for line in metrics_lines(folder):
        for tag, value in line.items():
            if tag != "step" and value is not None:
                curves[tag][line["step"]] = value
    return {tag: dict(sorted(values.items())) for tag, values in curves.items()}


def metrics_lines(folder: Path) -> Iterator[dict[str, Any]]:
    """The lines of `metrics.jsonl`. Runs of format 1 have only TensorBoard's files."""
    if (folder / METRICS).exists():
        for line in (folder / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # torn by a kill
                yield json.loads(line)
        return
    for path in sorted(folder.glob("events.out.tfevents.*")):
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        for event in LegacyEventFileLoader(str(path)).Load():
            scalars = {
                v.tag: v.simple_value for v in event.summary.value if v.HasField("simple_value")
            }
            if scalars and event.step:
                yield {"step": event.step, **scalars}
