"""Run folders that versions 0.1.0 and 0.2.0 wrote. They are never regenerated."""

import json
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


def test_it_loads_reports_scores_and_resumes(run, folder):
    before = weights(folder)
    assert mctrain.load(folder).heads == ["digits"]
    run("report", folder, "--out", folder / "old.html")
    assert "digits" in (folder / "old.html").read_text()
    scored = run("eval", folder, "--data", "cuts.jsonl", "--json").out
    assert [row["utterances"] for row in json.loads(scored)["corpora"].values()] == [24]
    printed = run("train", *SETTINGS, f"run_dir={folder}").err
    assert "checkpoint is of step 4" in printed
    assert "heads.digits" not in printed  # settings that are newer than the run have not changed
    assert list(scalars(folder)["train/loss/digits"]) == [4, 6]
    after = weights(folder)
    torch.testing.assert_close(after, before, atol=0.01, rtol=0)
    assert not all(after[name].equal(values) for name, values in before.items())


@pytest.mark.parametrize("text", ["", "model: other", "a: ["])
def test_a_config_that_is_not_ours_is_named(run, folder, text):
    (folder / "config.yaml").write_text(text)
    assert "config.yaml is not" in run("train", *SETTINGS, f"run_dir={folder}", status=2).err


def test_a_mistyped_key_in_the_stored_config_is_named(run, folder):
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("optim:\n", "optim:\n  warmup: 1\n"))
    assert "optim.warmup" in run("train", *SETTINGS, f"run_dir={folder}", status=2).err


def test_a_run_of_version_2_scores_as_it_did_and_goes_on_as_it_would_have(run, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("run_of_0.2.0"), tmp_path / "run")
    stored = json.loads((folder / "results.json").read_text())["corpora"]["digits"]
    for model in (folder, *(folder / "checkpoints").iterdir()):
        scored = json.loads(run("eval", model, "--json").out)["corpora"]["digits"]
        for key in ("utterances", "words", "characters", "errors"):
            assert scored[key] == stored[key]
    assert "of step 12" in run("train", f"run_dir={folder}", "trainer.max_steps=14").err
    last = torch.load(folder / "checkpoints/last.ckpt")["weights"]
    expected = torch.load(Path(__file__).with_name("weights_of_0.2.0_two_steps_later.pt"))
    actual = torch.cat([values.flatten() for values in last.values()])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert list(scalars(folder)["train/loss/digits"]) == [6, 12, 14]


def test_resuming_names_only_the_stored_settings_that_differ(run, folder):
    printed = run("plan", *SETTINGS, f"run_dir={folder}").err
    assert "augment.min_gain=0.0 (a new run would have -35.0)" in printed
    assert "null" not in printed


def test_a_newer_setting_of_the_model_cannot_be_changed_on_resuming(run, folder):
    printed = run("train", *SETTINGS, "encoder.streaming=true", f"run_dir={folder}", status=2).err
    assert "encoder.streaming was" in printed
