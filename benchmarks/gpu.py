"""The training step of libri_giga, a whole run of an4_fsdd, and transcribing 3.4 hours.

python -m benchmarks.gpu [OVERRIDES of both runs]; docs/gpu.md has the method.
"""

import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory

import pytorch_lightning as pl
from torch.utils.data import DataLoader

import mctrain
from benchmarks.harness.meters import default_device, describe, in_new_process, seconds
from benchmarks.harness.speech import LIBRISPEECH, librispeech
from benchmarks.harness.training import StepTimer
from mctrain.data.batch import Batch

WARM_UP, STEPS = 10, 40
LIBRI_GIGA = ["+recipe=libri_giga_mini", "encoder=large", "batch.max_seconds=600"]


class Preloaded(mctrain.MixDataModule):
    def train_dataloader(self) -> Iterable[Batch]:
        batches = list(islice(super().train_dataloader(), WARM_UP + STEPS + 1))
        return DataLoader(batches, batch_size=None)  # Lightning would take a list for many loaders


def time_steps(overrides: list[str]) -> tuple[float, float]:
    """Milliseconds a step, and audio seconds a second, on batches that were loaded beforehand."""
    data = Preloaded(config := mctrain.load_config([*LIBRI_GIGA, *overrides]))
    trainer = pl.Trainer(
        devices=1,
        precision="bf16-mixed",
        max_steps=WARM_UP + STEPS + 1,
        limit_val_batches=0,
        callbacks=[timer := StepTimer(WARM_UP, STEPS)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(mctrain.MultiCorpusModule.from_config(config, data), datamodule=data)
    return 1000 * timer.seconds / STEPS, timer.audio_seconds / timer.seconds


def time_command(*arguments: str) -> float:
    command = [sys.executable, "-m", "mctrain", *arguments]
    run = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return seconds(run, default_device())


def main() -> None:
    device, overrides = default_device(), sys.argv[1:]
    hours = librispeech().seconds.sum() / 3600
    print(f"{describe(device)}\n\n| Job | Time |\n|---|---|")
    for is_fast in (True, False) if device.type == "cuda" else (False,):
        setting = f"step.fast_path={str(is_fast).lower()}"
        milliseconds, rate = in_new_process(time_steps, [setting, *overrides])
        figures = f"{milliseconds:.0f} ms, {rate:,.0f} audio s a second"
        print(f"| A step of `libri_giga`, `{setting}` | {figures} |", flush=True)
    with TemporaryDirectory() as folder:
        run = f"{folder}/run"
        elapsed = time_command("train", "+recipe=an4_fsdd", *overrides, f"run_dir={run}")
        print(f"| All of `an4_fsdd` | {elapsed:.0f} s |", flush=True)
        elapsed = time_command("transcribe", run, str(LIBRISPEECH), "--head=an4")
        print(f"| `transcribe`, {hours:.1f} hours | {elapsed:.1f} s |")


if __name__ == "__main__":
    main()
