"""The scripts of docs/extending.md, and the module under a user's own Trainer."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import mctrain
from mctrain.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")


@pytest.fixture
def script(example):
    """Runs an example with other settings in place of the demo recipe, and returns its names."""

    def script(words, settings, steps=50):
        code = example(words).replace('"+recipe=demo"', "*settings")
        exec(code.replace("max_steps=50", f"max_steps={steps}"), names := {"settings": settings})
        return names

    yield script
    torch.set_flush_denormal(False)


def test_a_script_with_its_own_trainer_ends_on_the_commands_weights(
    run, script, quick, validated, weights
):
    settings = [*quick, *validated, "encoder.dropout=0.1", "optim.warmup_steps=2"]
    settings += ["batch.max_seconds=20"]
    names = script("pl.Trainer(", settings, steps=9)
    assert names["trainer"].current_epoch > 1
    run("train", *settings, "trainer.max_steps=9", "run_dir=run")
    expected = weights("run/checkpoints/last.ckpt")
    torch.testing.assert_close(weights("model.ckpt"), expected, atol=0, rtol=0)
    assert "train/loss/digits" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()
    [saved] = Path("logs").rglob("*.ckpt")
    assert mctrain.load(saved).heads == ["digits", "commands"]
    [figures] = names["trainer"].validate(names["module"], names["data"], verbose=False)
    assert figures["valid/wer"] == figures["valid/wer/digits"]


def test_lightnings_checkpoints_resume_exactly(quick, validated):
    config = mctrain.load_config([*quick, *validated, "encoder.dropout=0.1", "scheduler=noam"])

    def fit(path=None, **arguments):
        data = mctrain.MixDataModule(config)
        module = mctrain.MultiCorpusModule.from_config(config, data)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        limits = {"max_epochs": 2, "limit_train_batches": 3}
        trainer = pl.Trainer(accelerator="cpu", **limits, **quiet, **arguments)
        trainer.fit(module, datamodule=data, ckpt_path=path)
        return module.model.state_dict()

    by_epoch = pl.callbacks.ModelCheckpoint("saved", "{epoch}", "valid/wer", save_top_k=-1)
    by_step = pl.callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1)
    expected = fit(callbacks=[by_epoch, by_step])
    for name in ("epoch=0", "step=3", "step=4"):
        torch.testing.assert_close(fit(f"saved/{name}.ckpt"), expected, atol=0, rtol=0)


def test_train_returns_its_scores(script, quick, validated, logged):
    names = script("runs/api", [*quick, *validated], steps=2)
    assert names["outcome"].validation_wer == round(logged("runs/api", "valid/wer")[2], 2)
    assert list(names["outcome"].evaluations) == ["digits"]


def test_optuna_prunes_a_trial(script, quick, validated, monkeypatch):
    optuna = pytest.importorskip("optuna")
    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", lambda _, s, trial: trial.number > 0)
    limits = "trainer={max_steps:2,val_check_interval:1}"
    trials = script("optuna.create_study", [*quick, *validated, limits])["study"].trials
    assert [trial.state.name for trial in trials] == ["COMPLETE", "PRUNED", "PRUNED"]
    assert [list(trial.intermediate_values) for trial in trials] == [[1, 2], [1], [1]]


def test_the_module_refuses_other_data(quick):
    config = mctrain.load_config(quick)
    module = mctrain.MultiCorpusModule.from_config(config, mctrain.MixDataModule(config))
    with pytest.raises(UserError, match="this module's own MixDataModule"):
        pl.Trainer(accelerator="cpu", barebones=True).fit(module, mctrain.MixDataModule(config))
