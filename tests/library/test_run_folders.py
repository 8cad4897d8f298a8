"""What a run keeps, takes and refuses in its folder, when it starts and when it resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

import mctrain
from mctrain.training import monitor

LAST = "checkpoints/last.ckpt"


def stored(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.fixture(scope="module")
def finished(quick, validated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    settings = [
        "trainer.max_steps=2",
        "optim.warmup_steps=0",
        "scheduler=noam",
        "logger=tensorboard",
    ]
    settings += ["report.examples=true", f"run_dir={folder}"]
    base = [setting for setting in quick if setting != "logger=none"]
    mctrain.train(mctrain.load_config([*base, *validated, *settings]))
    return folder


@pytest.fixture
def folder(finished):
    return shutil.copytree(finished, Path("run"))


def test_a_run_goes_on_with_a_lower_rate_and_smaller_batches(run, folder, logged):
    changes = ["optim.lr=1e-3", "batch.max_seconds=5", "trainer.max_steps=4"]
    printed = run("train", "run_dir=run", *changes).err
    assert "optim.lr was 0.003, and is now 0.001" in printed
    assert "trainer.max_steps was 2, and is now 4\n" in printed  # Noam ignores the run's length
    assert "batch.max_seconds was 6.0, and is now 5.0" in printed
    assert logged(folder, "train/learning_rate")[4] == pytest.approx(1e-3 / 4**0.5)
    assert stored(folder)["optim"]["lr"] == 1e-3
    [state] = torch.load(folder / LAST, weights_only=True)["optimizer_states"]
    assert max(moments["step"] for moments in state["state"].values()) == 4


def test_a_run_goes_on_with_another_optimiser_scheduler_and_logger(run, folder, logged):
    parts = ["optimizer=adamw", "scheduler._target_=torch.optim.lr_scheduler.ExponentialLR"]
    parts += ["scheduler.gamma=0.5", "logger=csv", "trainer.max_steps=3"]
    assert "moments start afresh" in run("train", "run_dir=run", *parts).err
    assert logged(folder, "train/learning_rate")[3] == pytest.approx(3e-3 * 0.5**2)
    assert (folder / "csv/version_0/metrics.csv").exists()


@pytest.mark.parametrize(
    "removal", ["callbacks=null", "callbacks=none", "~callbacks", "~callbacks.stop"]
)
def test_a_stored_callback_can_be_removed(folder, removal):
    callbacks = {"stop": {"_target_": "pytorch_lightning.callbacks.Timer"}}
    (folder / "config.yaml").write_text(yaml.safe_dump(stored(folder) | {"callbacks": callbacks}))
    assert mctrain.load_config(["run_dir=run"]).callbacks == callbacks
    assert mctrain.load_config(["run_dir=run", removal]).callbacks == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("encoder.width=32", "encoder.width was 64, and is now 32"),
        ("encoder=small", "encoder.layers was 1"),
        ("head.tokenizer.size=30", "tokenizer.size"),
        ("head.text.case=lower", "text.case"),
        ("heads.digits.ctc.weight=1", "heads.digits.ctc"),
    ],
)
def test_a_change_to_the_model_is_refused(run, folder, change, message):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert message in run("train", "run_dir=run", change, status=2).err
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_run_keeps_its_settings_when_its_recipe_changes_and_its_data_moves(
    run, speech, quick, weights
):
    for name, cuts in speech.items():
        shutil.copytree(cuts.parent, f"here/{name}")
    corpora = {name: {"train": f"${{data_root}}/{name}/cuts.jsonl"} for name in speech}
    Path("conf/recipe").mkdir(parents=True)

    def train(steps, *more):
        recipe = {"name": "mine", "corpora": corpora, "trainer": {"max_steps": steps}}
        Path("conf/recipe/mine.yaml").write_text(f"# @package _global_\n{yaml.safe_dump(recipe)}")
        settings = (setting for setting in quick if not setting.startswith("corpora"))
        return run("train", *settings, "+recipe=mine", "--config-dir=conf", *more).err

    train(3, "data_root=here", "run_dir=whole")
    train(3, "data_root=here", "run_dir=run", "trainer.max_steps=2")
    settings = Path("run/config.yaml")
    settings.write_text(settings.read_text().replace("max_steps: 2", "max_steps: 3"))
    Path("here").rename("there")
    printed = " ".join(train(1, "data_root=there", "run_dir=run").split())
    assert "keeps its stored trainer.max_steps=3 (a new run would have 1). To" in printed
    assert "have changed" not in printed
    torch.testing.assert_close(
        weights("run/model.ckpt"), weights("whole/model.ckpt"), atol=0, rtol=0
    )


def test_another_runs_last_checkpoint_is_refused(run, folder, quick, validated):
    run("train", *quick, *validated, "trainer.max_steps=1", "run_dir=other")
    shutil.copy(f"other/{LAST}", folder / LAST)
    assert "is of another run" in run("train", "run_dir=run", status=2).err
    shutil.copy("other/model.ckpt", folder / LAST)
    assert "holds only a model" in run("train", "run_dir=run", status=2).err


def test_best_checkpoints_of_another_model_are_never_used(run, folder, quick, untrained):
    stale = "checkpoints/best-wer0.00-step1.ckpt"
    shutil.copy(untrained(), folder / stale)
    assert "is of another model" in run("train", "run_dir=run", "trainer.max_steps=3").err
    Path("new/checkpoints").mkdir(parents=True)
    shutil.copy(untrained(), f"new/{stale}")
    assert "an earlier try" in run("train", *quick, "trainer.max_steps=1", "run_dir=new").err
    assert [path.name for path in Path("new/checkpoints/earlier-1").iterdir()] == [Path(stale).name]
    assert mctrain.load("new").network.spec.encoder.layers == 1


def test_a_run_whose_validation_cuts_are_all_too_long_leaves_its_model(run, quick):
    soundfile.write("long.wav", np.random.default_rng(0).normal(0, 0.1, 61 * 16000), 16000)
    Path("long.csv").write_text("path,text\nlong.wav,ONE TWO\n")
    command = ["train", *quick, "corpora.digits.valid=long.csv", "run_dir=run"]
    command += ["trainer={max_steps:2,val_check_interval:1}"]
    assert "no validation" in run(*command, "callbacks=early_stopping", status=2).err
    assert "all over a minute long" in run(*command).err
    assert mctrain.load("run").heads == ["digits", "commands"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("encoder.streaming=true", "encoder.streaming was False, and is now True"),
        ("head.text.case=lower", "text.case"),
        ("head.tokenizer.size=30", "keeps its tokenizer"),
        ("features.mel_bins=40", "features.mel_bins was 80"),
    ],
)
def test_init_from_refuses_what_it_would_ignore(run, finished, quick, setting, message):
    assert message in run("train", *quick, f"init_from={finished}", setting, status=2).err
    assert not list(Path().iterdir())


def test_a_fine_tune_that_gets_worse_leaves_the_model_it_began_with(
    run, finished, speech, weights, logged, monkeypatch
):
    def validation_figures(stage, *arguments, real=monitor.validation_figures):
        return real(stage, *arguments) | {f"{stage}/wer": next(wers)}

    wers = iter([8.7, 13.4, 8.7])  # of step 0, of the last step, and of step 0 again
    monkeypatch.setattr(monitor, "validation_figures", validation_figures)
    monkeypatch.setattr(monitor, "validation_words", lambda *_: 773)
    corpus = f"corpora.commands={{train:{speech['commands']},hold_out:0.1}}"
    settings = ["trainer={max_steps:2,accelerator:cpu}", "batch.max_seconds=6", "run_dir=run"]
    settings += ["checkpoints.keep_best=0", "report.examples=false"]
    assert "weights of step 0" in run("train", f"init_from={finished}", corpus, *settings).err
    assert logged("run", "valid/wer") == {0: 8.7, 2: 13.4}
    before = weights(finished / "model.ckpt")
    torch.testing.assert_close(weights("run/model.ckpt"), before, atol=0, rtol=0)
    assert not all(weights(f"run/{LAST}")[name].equal(before[name]) for name in before)
    scored = json.loads(Path("run/results.json").read_text())["corpora"]
    assert scored.keys() == {"digits", "commands"}
    assert stored("run")["encoder"] == stored(finished)["encoder"]


@pytest.mark.parametrize("name", ["2027_01", "1.10", "007", "1e3", "a (b)", "~/x"])
def test_run_dir_is_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = mctrain.load_config(["corpora.a.train=x", f"run_dir={name}"])
    assert config.run_dir == name.replace("~", str(tmp_path))


def test_a_report_can_leave_out_audio_and_text(run, folder):
    worst = json.loads((folder / "examples.json").read_text())["digits"]["worst"][0]
    assert "data:audio" in (page := (folder / "report.html").read_text())
    assert worst["id"] in page
    run("train", "run_dir=run", "report.examples=false")
    page = (folder / "report.html").read_text()
    assert "data:audio" not in page
    assert worst["id"] not in page
    assert not (folder / "examples.json").exists()


@pytest.mark.parametrize(
    "name", ["config.yaml", "results.json", "report.html", "metrics.jsonl", "model.ckpt", LAST]
)
def test_a_users_file_in_run_dir_is_not_replaced(run, quick, validated, name):
    (path := Path("mine", name)).parent.mkdir(parents=True)
    path.write_text("mine")
    command = ["train", *quick, *validated, "trainer.max_steps=1", "run_dir=mine"]
    assert path.stem in run(*command, status=2).err
    assert [file for file in Path("mine").rglob("*") if file.is_file()] == [path]
    assert path.read_text() == "mine"


def test_an_edited_output_needs_overwrite(run, folder):
    (folder / "report.html").write_text("my notes")
    assert "--overwrite" in run("train", "run_dir=run", status=2).err
    run("train", "run_dir=run", "--overwrite")
    assert (folder / "report.html").read_text() != "my notes"


def test_a_lucky_lead_on_a_few_words_does_not_undo_a_fine_tune(run, finished, speech, monkeypatch):
    def validation_figures(stage, *arguments, real=monitor.validation_figures):
        return real(stage, *arguments) | {f"{stage}/wer": next(wers)}

    wers = iter([0, 4, 0])  # two errors in 50 words
    monkeypatch.setattr(monitor, "validation_figures", validation_figures)
    monkeypatch.setattr(monitor, "validation_words", lambda *_: 50)
    corpus = f"corpora.commands={{train:{speech['commands']},hold_out:0.1}}"
    settings = ["trainer={max_steps:2,accelerator:cpu}", "batch.max_seconds=6", "run_dir=run"]
    assert "has the last weights" in run("train", f"init_from={finished}", corpus, *settings).err
