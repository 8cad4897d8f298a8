"""Hydra's groups and `_target_`, and Lightning's tools for debugging."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
import yaml

import mctrain
from mctrain.training.module import MultiCorpusModule

SCHEDULERS = "scheduler._target_=torch.optim.lr_scheduler"


@pytest.mark.parametrize(
    ("parts", "rates"),
    [
        (
            "optimizer=adamw scheduler=cosine optim.warmup_steps=0",
            [1, 0.9045, 0.6545, 0.3455, 0.0955],
        ),
        ("scheduler=noam optim.warmup_steps=2", [0.5, 1, 0.8165, 0.7071, 0.6325]),
        (
            f"optimizer._target_=torch.optim.RAdam {SCHEDULERS}.StepLR scheduler.step_size=2",
            [1, 1, 0.1, 0.1, 0.01],
        ),
        (
            f"optimizer=adamw {SCHEDULERS}.ReduceLROnPlateau scheduler.patience=1 "
            "scheduler.threshold=1 corpora.digits.hold_out=0.1 validation.max_utterances=1",
            None,
        ),
    ],
    ids=["cosine", "noam", "steps", "plateau"],
)
def test_resuming_is_exact_with_any_optimiser_and_scheduler(
    run, quick, weights, logged, monkeypatch, parts, rates
):
    command = ["train", *quick, *parts.split(), "encoder.dropout=0.1", "optim.lr=1e-3"]
    command += ["trainer={max_steps:5,log_every_n_steps:1,val_check_interval:1}"]
    command += ["checkpoints={every_steps:3,keep_best:0}"]
    run(*command, "run_dir=whole")

    def crash(module):
        if module.global_step == 4:
            raise OSError("the power went")

    with monkeypatch.context() as patch:
        patch.setattr(MultiCorpusModule, "on_after_backward", crash)
        run(*command, "run_dir=broken", status=2)
    printed = run("train", "run_dir=broken").err
    assert "of step 3" in printed
    assert " was " not in printed
    last = "checkpoints/last.ckpt"
    torch.testing.assert_close(weights(f"broken/{last}"), weights(f"whole/{last}"), atol=0, rtol=0)
    used = [1e3 * rate for rate in logged("broken", "train/learning_rate").values()]
    assert used == pytest.approx(rates or [1, 1, 0.1, 0.1, 0.01], rel=1e-3)


@pytest.mark.parametrize("words", ["scheduler=cosine", "StepLR"])
def test_the_pages_commands_compose(run, example, words):
    for line in example(words).replace("\\\n", "").splitlines():
        printed = run(*shlex.split(line.removesuffix("--cfg job"))[1:], "--cfg", "job")
        assert yaml.safe_load(printed.out)["name"] == "demo"


def test_cfg_job_shows_what_would_run_and_writes_nothing(run):
    choices = ["optimizer=adamw", "optimizer.eps=1e-6", "callbacks=[early_stopping,lr_monitor]"]
    for recipe in ([], ["+recipe=demo"]):
        settings = yaml.safe_load(run("train", *recipe, *choices, "--cfg", "job").out)
        adamw = {"_target_": "torch.optim.AdamW", "betas": [0.9, 0.98], "eps": 1e-6}
        assert settings["optimizer"] == adamw
        assert list(settings["callbacks"]) == ["early_stopping", "lr_monitor"]
    assert not list(Path().iterdir())


def test_lightnings_callbacks_and_a_strategy_by_target(run, quick, validated, logged):
    best = "{_target_:pytorch_lightning.callbacks.ModelCheckpoint,monitor:valid/wer}"
    strategy = "trainer.strategy._target_=pytorch_lightning.strategies.SingleDeviceStrategy"
    limits = "trainer={max_steps:2,log_every_n_steps:1}"
    parts = ["callbacks=lr_monitor", f"callbacks.best={best}", strategy, limits]
    run("train", *quick, *validated, *parts, "run_dir=run")
    [saved] = Path("run/model_checkpoints").iterdir()
    assert mctrain.load(saved).heads == ["digits", "commands"]
    rates = logged("run", "lr-MuonAdamW/encoder_matrices")
    assert list(rates.values()) == list(logged("run", "train/learning_rate").values())


@pytest.mark.parametrize("group", ["logger=csv", "callbacks=[lr_monitor,early_stopping]"])
def test_fast_dev_run_writes_nothing(run, quick, validated, group):
    printed = run("train", *quick, *validated, group, "trainer.fast_dev_run=true")
    assert "got through 1 step" in printed.err
    assert "WER: digits" in printed.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("is_callers", "expected"), [(False, [0]), (True, [])])
def test_a_run_finishes_the_wandb_run_that_it_began(quick, monkeypatch, is_callers, expected):
    class Init(pl.Callback):
        def on_fit_start(self, trainer, module):
            sys.modules["wandb"].run = wandb_run

    exit_codes = []
    wandb_run = SimpleNamespace(finish=exit_codes.append)
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(run=is_callers and wandb_run))
    mctrain.train(mctrain.load_config([*quick, "trainer.max_steps=1"]), callbacks=[Init()])
    assert exit_codes == expected


def test_overfit_batches_repeats_the_same_batches(quick, validated):
    class Texts(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(batch.texts)

    seen, limits = [], "trainer={overfit_batches:2,max_steps:6}"
    mctrain.train(mctrain.load_config([*quick, *validated, limits]), callbacks=[Texts()])
    assert seen == seen[:2] * 3
    assert seen[0] != seen[1]


def test_the_features_bins_and_rate_reach_the_model(run, quick, validated, speech):
    features = "features={mel_bins:40,sample_rate:8000}"
    run("train", *quick, *validated, features, "trainer.max_steps=1", "run_dir=run")
    network = mctrain.load("run").network
    assert (network.frontend.sample_rate, network.input_mean.shape) == (8000, (40,))
    run(
        "transcribe", "run", speech["digits"].with_name("digits-train-0000.wav"), "--head", "digits"
    )
    assert (
        "features.mel_bins was 40"
        in run("train", "run_dir=run", "features.mel_bins=80", status=2).err
    )
