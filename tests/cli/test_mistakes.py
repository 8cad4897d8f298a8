import re
import shutil

import pytest


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("+recipie=x", "no setting recipie. Did you mean recipe?"),
        ("+recipe=dmeo", "no recipe dmeo. Did you mean demo?"),
        ("encoder=smal", "Did you mean small?"),
        ("+optim.lrr=1", "no setting optim.lrr. Did you mean lr?"),
        ("+corpora.digits.wieght=2", "corpora.digits.wieght. Did you mean weight?"),
        ("corpora.digts.weight=2", "corpora.digts"),
        ("corpora.digits.valid={path:x,prat:y}", "valid.prat. Did you mean part?"),
        ("corpora.digits.test=/no/where", "corpora.digits.test: /no/where does not exist"),
        ("heads.digts.weight=2", "Did you mean digits?"),
        ("head.tokenizer.file=/no/bpe.model", "/no/bpe.model"),
        ("trainer.max_step=3", "Did you mean max_steps?"),
        ("trainer.max_steps=many", "trainer.max_steps must be"),
        ("trainer.max_time=soon", "max_time"),
        ("trainer.precision=64", "trainer.precision"),
        ("trainer.logger=false", "trainer.logger"),
        ("mix.unit=hours", "mix.unit cannot be 'hours'"),
        ("mix.until=digts", "Did you mean digits?"),
        ("batch.max_seconds=-1", "batch.max_seconds must be positive"),
        ("batch.max_seconds=lots", "batch.max_seconds cannot be 'lots'"),
        ("batch.max_seconds=0.2", "no cut left to train on"),
        ("batch.size_rules=64-128", "batch.size_rules"),
        ("batch.size_rules=64", "too large for any size in batch.size_rules"),
        ("corpora.digits.valid={path:é}", "need quotes"),
        ("trainer.limit_train_batches=0.5", "trainer.limit_train_batches"),
        ("augment.speeds=[]", "augment.speeds"),
        ("encoder.width=30", "encoder.width"),
        ("loss.band=0", "loss.band"),
        ("loss.variant=odd", "loss.variant"),
        ("seed=1,2", "--multirun"),
        ("run_dir=${nothing}", "nothing"),
        ("optimiser=adamw", "no setting optimiser. Did you mean optimizer?"),
        ("optimizer=adamm", "no optimizer adamm. Did you mean adamw?"),
        ("optimizer=null", "optimizer takes the name of a choice"),
        ("optimizer.lr=1e-3", "Did you mean optim.lr?"),
        ("optimizer.momentun=0.9", "no setting optimizer.momentun. Did you mean momentum?"),
        ("optimizer.momentum=2", "momentum must be from 0 to below 1"),
        ("optimizer._target_=torch.optim.Adamm", "torch.optim.Adamm cannot be imported"),
        ("scheduler=cosin", "Did you mean cosine?"),
        ("scheduler.warmup_steps=5", "Did you mean optim.warmup_steps?"),
        ("scheduler._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("logger=wanb", "Did you mean wandb?"),
        ("logger.nmae=x", "no setting logger.nmae. Did you mean name?"),
        ("callbacks=early_stoping", "Did you mean early_stopping?"),
        ("callbacks.stop.monitor=valid/wer", "callbacks.stop._target_ is missing"),
        ("callbacks.stop._target_=torch.nn.ReLU", "is no Callback"),
        ("callbacks=early_stopping", "monitors valid/wer, but the run has no validation"),
        ("trainer.strategy=dpp", "dpp"),
        ("trainer.overfit_batches=0.1", "trainer.overfit_batches"),
        ("features.mel_bin=40", "Did you mean mel_bins?"),
        ("features.mel_bins=0", "features.mel_bins"),
        ("features.sample_rate=16", "features.sample_rate"),
        ("report.example=false", "Did you mean examples?"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, tiny, tmp_path, mistake, message):
    settings = [*tiny, f"run_dir={tmp_path}/run", "trainer.max_epochs=1"]
    printed = run("train", *settings, mistake, status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 6
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tag", "meant"), [("val_wer", "valid/wer"), ("valid/wer/digts", "valid/wer/digits")]
)
def test_a_callback_cannot_monitor_what_nothing_logs(run, tiny, tmp_path, tag, meant):
    command = ["train", *tiny, f"run_dir={tmp_path}/run", "corpora.digits.hold_out=0.1"]
    command += ["callbacks=early_stopping", f"callbacks.early_stopping.monitor={tag}"]
    assert f"Did you mean {meant}?" in run(*command, "trainer.max_steps=1", status=2).err
    assert not list(tmp_path.iterdir())


def test_no_corpus_points_to_the_demo(run):
    assert "+recipe=demo" in run("train", status=2).err


@pytest.mark.parametrize(
    ("recipe", "place"),
    [
        ("libri_giga", "openslr.org/12"),
        ("libri_giga_mini", "openslr.org/31"),
        ("an4_fsdd", "cmusphinx"),
    ],
)
def test_a_recipe_without_its_data_says_where_to_get_it(run, tmp_path, recipe, place):
    printed = run("train", f"+recipe={recipe}", f"data_root={tmp_path}", status=2)
    assert f"{tmp_path}/" in printed.err
    assert place in printed.err


def test_a_sweep_is_checked_before_its_first_job(run, tiny, tmp_path):
    assert (
        "optim.lr"
        in run("train", "-m", *tiny, f"run_dir={tmp_path}", "optim.lr=1,-1", status=2).err
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("mine", "seed: 1", "# @package _global_"), ("demo", "# @package _global_", "Rename it")],
)
def test_a_recipe_that_would_be_ignored_is_refused(run, tiny, tmp_path, name, text, message):
    (tmp_path / "recipe").mkdir()
    (tmp_path / f"recipe/{name}.yaml").write_text(text)
    assert message in run("plan", *tiny, f"+recipe={name}", "--config-dir", tmp_path, status=2).err


@pytest.mark.parametrize("role", ["valid", "test"])
def test_a_set_that_cannot_be_scored_is_refused_before_training(run, tiny, speech, tmp_path, role):
    copy = shutil.copytree(speech["digits"].parent, tmp_path / "copy")
    command = ["train", *tiny, f"corpora.digits.{role}={copy}", f"run_dir={tmp_path}/run"]
    (copy / "digits-train-0023.wav").unlink()
    assert "0023.wav, which does not exist" in run(*command, status=2).err
    untranscribed = re.sub('"text":"[^"]*"', '"text":""', (copy / "cuts.jsonl").read_text())
    (copy / "cuts.jsonl").write_text(untranscribed)
    assert "no transcripts" in run(*command, status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "setting",
    ["precision=bf61", "max_time={minuts:3}", "devices=0", "accelerator=gpuu", "max_step=3"],
)
def test_plan_refuses_what_the_trainer_would(run, tiny, setting):
    assert (
        f"trainer.{setting.partition('=')[0]}"
        in run("plan", *tiny, f"trainer.{setting}", status=2).err
    )
