"""Trains, resumes, evaluates and aligns on a real card: `make test-gpu`."""

import json

import pytest
import pytorch_lightning as pl
import torch

import mctrain
from tests.training.test_run import scalars

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]
DEMO = ["+recipe=demo", "encoder.layers=3", "encoder.half_rate_layers=1", "encoder.dropout=0.05"]


class NoWaits(pl.Callback):
    """From step 23 to step 35, which lie between two logging steps, any wait is an error."""

    def on_train_batch_start(self, trainer, module, *_):
        is_watched = 23 <= trainer.global_step < 35
        torch.cuda.set_sync_debug_mode("error" if is_watched else "default")
        self.is_fast = bool(module.fast_path)

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    "settings",
    [
        "step.fast_path=true",
        "step.fast_path=true trainer.precision=16-mixed trainer.accumulate_grad_batches=2",
        "step.fast_path=true encoder.streaming=true step.activation_checkpointing=true",
        "step.fast_path=true freeze_encoder=28 mix.batches=per_corpus optimizer=adamw",
        "step.fast_path=false head.ctc.weight=0.5",
    ],
)
def test_steps_do_not_wait(tmp_path, settings):
    config = mctrain.load_config(
        [*DEMO, *settings.split(), "trainer.max_steps=40", f"run_dir={tmp_path}"]
    )
    mctrain.train(config, [watch := NoWaits()])
    assert watch.is_fast == config.step.fast_path
    losses = scalars(tmp_path)["train/loss/a"]
    assert losses[40] < losses[20]


def test_a_run_resumes_evaluates_transcribes_and_aligns(run, speech, tmp_path):
    for steps in (300, 800):
        printed = run("train", *DEMO, f"trainer.max_steps={steps}", f"run_dir={tmp_path}/run").err
        assert "Fast path" in printed
    assert "checkpoint is of step 300" in printed
    assert json.loads(run("eval", tmp_path / "run", "--json").out)["corpora"]["a"]["wer"] < 10
    folder = speech["digits"].parent
    lines = run("transcribe", tmp_path / "run", *folder.glob("*.wav"), "--head=a").out.splitlines()
    assert len(lines) == 24
    run("align", tmp_path / "run", speech["digits"], "--head=a", "--out", tmp_path / "aligned")
    assert len((tmp_path / "aligned/alignments.jsonl").read_text().splitlines()) == 24


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_two_cards_train(tmp_path):
    from tests.end_to_end.test_processes import MCTRAIN, call

    printed = call(MCTRAIN, "train", *DEMO, "trainer.devices=2", f"run_dir={tmp_path}")
    assert "fast path is off" not in printed
    assert json.loads((tmp_path / "results.json").read_text())["corpora"]["a"]["wer"] < 10
