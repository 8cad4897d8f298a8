"""Upgrades older checkpoints and run folders, once, when they are read.

Only the hold-out of format 1 is recovered elsewhere, in `prepare`, since that needs the corpora.
"""

import hashlib
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mctrain.run_files import CHECKPOINTS, CONFIG, HYPOTHESES, METRICS

FORMAT_VERSION = 2
_FORMAT_1_CASING = {"language": None, "merge_letters": True}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of any earlier format up to `FORMAT_VERSION`, in place."""
    if checkpoint["mctrain_format"] == 1:
        spec = checkpoint["spec"]
        spec["segment_seconds"] = spec.pop("piece_seconds", 30.0)
        for head in spec["heads"]:
            head["text"] |= _FORMAT_1_CASING
        if "optimizer_states" in checkpoint:
            _upgrade_training_state(checkpoint)
    checkpoint["mctrain_format"] = FORMAT_VERSION


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Give an older `config.yaml` the settings with which its run goes on as it would have."""
    if "optimizer" in settings:
        return
    for head in (settings["head"], *settings["heads"].values()):
        head["text"] |= _FORMAT_1_CASING
        head.setdefault("timing", {"weight": 0.0})
    settings["augment"] |= {"min_gain": 0.0, "max_gain": 0.0}
    settings["features"] = settings.get("features", {}) | {"cache": False}
    settings["optimizer"] = {"_target_": "mctrain.training.optim.MuonAdamW"}
    settings["scheduler"] = {"_target_": "mctrain.training.optim.WarmupStableDecay"}
    logger = {"name": "", "version": "", "default_hp_metric": False}
    settings["logger"] = {"_target_": "pytorch_lightning.loggers.TensorBoardLogger", **logger}
    if settings["trainer"].get("accelerator") in ("mps", "tpu"):
        del settings["trainer"]["accelerator"]


def _upgrade_training_state(checkpoint: dict[str, Any]) -> None:
    """Callbacks held what the module now does, and the optimiser's state went by position."""
    callbacks, weights = checkpoint.setdefault("callbacks", {}), checkpoint["weights"]
    encoder, heads = ([n for n in weights if n.startswith(p)] for p in ("encoder.", "heads."))
    names = [name for name in encoder if weights[name].ndim == 2]
    rest = [name for name in encoder if weights[name].ndim != 2]
    has_two_rates = len(checkpoint["optimizer_states"][0]["param_groups"]) == 5
    for part in [rest, heads] if has_two_rates else [rest + heads]:
        names += sorted(part, key=lambda name: weights[name].ndim <= 1)
    data = checkpoint["MixDataModule"]
    data["cuts_by_id"] = data.pop("cuts", {})
    accumulation = data.pop("trainer", {}).get("accumulate_grad_batches") or 1
    skips = callbacks.pop("Skips", {})
    checkpoint["training"] = {
        "run_id": None,
        "settings": {},
        "epoch": data["epoch"],
        "batches": checkpoint["global_step"] * accumulation,
        "mix": callbacks.pop("Metrics", {"asked": {}, "got": {}}),
        "faults": {"cuts": skips.get("counts", {}), "steps": skips.get("steps", {})},
        "optimizer": {
            "kind": "MuonAdamW",
            "parameters": [f"model.{n}" for n in names],
            "digest": "",
        },
    }
    checkpoint["state_dict"].setdefault("anchor", weights["input_mean"].new_zeros(()))


def format_1_id_hash(cut_id: str) -> int:
    """A run of format 1 held out the cuts with the lowest of these, and stored only their share."""
    original = re.sub(r"_(?:[stv]p[\d.]+|rvb)", "", cut_id).encode()
    digest = int.from_bytes(hashlib.blake2b(original, digest_size=8).digest())
    return digest & ~0xFFFF | zlib.crc32(cut_id.encode()) & 0xFFFF


def scored_references(model: Path, name: str) -> dict[str, str]:
    """By id, the references of the set `name` as the run of a checkpoint or folder scored it."""
    folder = model if model.is_dir() else model.parent
    if folder.name == CHECKPOINTS:
        folder = folder.parent
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (folder / CONFIG).exists():
            lines = map(json.loads, (folder / HYPOTHESES).read_bytes().splitlines())
            return {line["id"]: line["reference"] for line in lines if line["corpus"] == name}
    return {}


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
