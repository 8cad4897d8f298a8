"""The name of every file in a run folder."""

from pathlib import Path

CONFIG = "config.yaml"
FINAL_MODEL = "model.ckpt"
CHECKPOINTS = "checkpoints"
LAST = Path(CHECKPOINTS, "last.ckpt")
MODEL_CHECKPOINTS = "model_checkpoints"  # of a user's own ModelCheckpoint
METRICS = "metrics.jsonl"
SKIPPED = "skipped.jsonl"
ALIGNMENTS = "alignments"
RESULTS = "results.json"
HYPOTHESES = "hypotheses.jsonl"
TRN = "trn"
EXAMPLES = "examples.json"
MIX = "mix.json"
REPORT = "report.html"
LOCK = ".lock"
