"""A run folder that version 0.1.0 wrote. It is never regenerated."""

import shutil
from pathlib import Path

import pytest
import torch

import mctrain
from tests.training.test_run import scalars, weights

SETTINGS = [
    "corpora.digits.train=cuts.jsonl",
    "encoder=tiny",
    "encoder.layers=1",
    "encoder.width=8",
    "encoder.feed_forward=8",
    "encoder.subsampling_channels=2",
    "batch.max_seconds=12",
    "loss.variant=regular",
    "trainer={max_steps:6,precision:32-true,accelerator:cpu}",
]


@pytest.fixture
def folder(speech, tmp_path, monkeypatch):
    monkeypatch.chdir(speech["digits"].parent)
    return shutil.copytree(Path(__file__).with_name("run_of_0.1.0"), tmp_path / "run")


def test_it_loads_reports_and_resumes_though_a_setting_is_retired(run, folder):
    before = weights(folder)
    assert mctrain.load(folder).heads == ["digits"]
    run("report", folder, "--out", folder / "old.html")
    assert "digits" in (folder / "old.html").read_text()
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("optim:\n", "optim:\n  retired: 1\n"))
    assert "checkpoint is of step 4" in run("train", *SETTINGS, f"run_dir={folder}").err
    assert list(scalars(folder)["train/loss/digits"]) == [4, 6]
    after = weights(folder)
    torch.testing.assert_close(after, before, atol=0.01, rtol=0)
    assert not all(after[name].equal(values) for name, values in before.items())


@pytest.mark.parametrize("text", ["", "model: other", "a: ["])
def test_a_config_that_is_not_ours_is_named(run, folder, text):
    (folder / "config.yaml").write_text(text)
    assert "config.yaml is not" in run("train", *SETTINGS, f"run_dir={folder}", status=2).err


@pytest.mark.parametrize(
    "setting", ["encoder.streaming=true", "freeze_encoder=true", "optim.encoder_lr_scale=0.1"]
)
def test_a_newer_setting_cannot_be_changed_on_resuming(run, folder, setting):
    printed = run("train", *SETTINGS, setting, f"run_dir={folder}", status=2).err
    assert f"{setting.partition('=')[0]} was" in printed
