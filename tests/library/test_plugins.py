"""The plug-in of docs/extending.md, installed as a package outside the tree."""

import csv
import json
import math
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import yaml
from hydra.core.config_store import ConfigStore

import mctrain
from mctrain.errors import UserError
from mctrain.models.encoders import ENCODERS
from mctrain.models.objective import OBJECTIVES


@pytest.fixture
def installed(example, tmp_path):
    """A context in which the package is on the path, as pip leaves it, and the process is new."""

    @contextmanager
    def installed(edit=("", ""), packages=("my-parts",)):
        site = tmp_path / "site"
        groups = tomllib.loads(example("entry-points"))["project"]["entry-points"]
        for package in packages:
            module = package.replace("-", "_")
            (info := site / f"{module}-1.0.dist-info").mkdir(parents=True, exist_ok=True)
            (site / f"{module}.py").write_text(example("class Gru(").replace(*edit))
            (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
            points = (f"[{g}]\n{n} = {v}\n" for g, ps in groups.items() for n, v in ps.items())
            (info / "entry_points.txt").write_text("".join(points).replace("my_parts", module))
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(site)
            patch.setitem(ConfigStore.instance().repo, "encoder", {})
            for registry in (ENCODERS, OBJECTIVES):
                patch.setattr(registry, "_parts", dict(registry._parts))
                patch.setattr(registry, "_entry_points", None)
            try:
                yield
            finally:
                sys.modules.pop("my_parts", None)

    return installed


@pytest.fixture
def with_gru(quick):
    settings = (setting for setting in quick if not setting.startswith(("encoder", "logger")))
    return ["train", *settings, "encoder=gru", "encoder.width=16", "run_dir=run"]


def test_a_package_trains_its_encoder_with_the_usual_parts(
    run, installed, with_gru, validated, speech
):
    parts = ["optimizer=adamw", "scheduler=cosine", "logger=csv", "callbacks=early_stopping"]
    parts += ["callbacks.early_stopping={patience:2,min_delta:1000}", "optim.warmup_steps=0"]
    parts += ["trainer={max_steps:20,val_check_interval:2,log_every_n_steps:1}"]
    with installed():
        assert "EarlyStopping" in run(*with_gru, *validated, *parts).err
        run("eval", "run", "--data", speech["commands"], "--head", "commands", "--out", "scores")
        assert type(mctrain.load("run").network.encoder).__module__ == "my_parts"
    last = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert (last["global_step"], last["training"]["optimizer"]["kind"]) == (6, "AdamW")
    with Path("run/csv/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["step"]) for row in rows if row["valid/wer"]] == [2, 4, 6]
    rates = [float(row["train/learning_rate"]) for row in rows if row["train/learning_rate"]]
    assert rates == pytest.approx([3e-3 * math.cos(math.pi * n / 40) ** 2 for n in range(6)])
    settings = yaml.safe_load(Path("run/csv/version_0/hparams.yaml").read_text())
    assert settings["encoder"] == {"kind": "gru", "width": 16, "layers": 2}
    [scores] = json.loads(Path("scores/results.json").read_text())["corpora"].values()
    assert scores["utterances"] == 24

    for command in (["eval", "run"], ["train", "run_dir=run"]):
        message = run(*command, status=2).err
        assert "encoder gru" in message
        assert "Install the package my-parts" in message


def test_an_objective_is_trained_logged_stored_and_resumed(
    run, installed, with_gru, weights, logged
):
    command = [*with_gru, "heads.digits.objectives.count={weight:0.5,beta:2}"]
    resumed = [setting for setting in command if not setting.startswith("encoder")]
    resumed += ["+recipe=mine", "--config-dir=conf"]
    Path("conf/recipe").mkdir(parents=True)
    recipe = "# @package _global_\ndefaults: [{override /encoder: gru}]\nencoder: {width: 16}"
    Path("conf/recipe/mine.yaml").write_text(recipe)
    with installed():
        run(*command, "trainer.max_steps=1")
        before = weights("run/model.ckpt")
        assert "keeps its stored" not in run(*resumed, "trainer.max_steps=3").err
        assert mctrain.load("run").network.head("digits").objectives["count"].beta == 2
    [name] = (name for name in before if name.endswith("count.linear.bias"))
    assert before[name] != weights("run/model.ckpt")[name]  # a bias has no weight decay
    assert logged("run", "train/count_loss/digits")[3] > 0
    assert not logged("run", "train/count_loss/commands")


def test_a_call_registers_too_and_its_model_names_what_is_missing(run, installed, example, quick):
    names = {"__name__": __name__}
    exec(example("class Gru("), names)
    with installed(packages=()):
        mctrain.register_objective("count", names["TokenCount"])
        run("train", *quick, "head.objectives.count.weight=1", "trainer.max_steps=1", "run_dir=run")
    with pytest.raises(UserError, match=r"objective count is a plug-in.*code that registers it"):
        mctrain.load("run")


def test_an_encoder_replaces_a_recipes(installed, capsys):
    with installed():
        for choice in ("encoder=gru", "encoder.kind=gru"):
            config = mctrain.load_config(["+recipe=an4_fsdd_streaming", choice, "encoder.layers=3"])
            assert vars(config.encoder) == {"kind": "gru", "width": 128, "layers": 3}
    assert "encoder.streaming=True" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("edit", "setting", "message"),
    [
        (("", ""), "encoder.widht=8", "no setting encoder.widht. Did you mean width?"),
        (("", ""), "encoder.streaming=true", "Choose from: kind, width, layers."),
        (("", ""), "head.objectives.count.bta=2", "Did you mean beta?"),
        (("", ""), "head.objectives.cuont.weight=2", "Did you mean count?"),
        (
            ("import torch", "import trch"),
            "seed=0",
            "my_parts:GruConfig, in mctrain.encoders",
        ),
        (('str = "gru"', 'str = "rnn"'), "seed=0", "registered as gru, but its kind is rnn"),
        (("(mctrain.Objective)", "(nn.Module)"), "seed=0", "must be a subclass of Objective"),
        (('"none"', '"mean"'), "seed=0", "objective count must return a loss for each row"),
        (("frame_seconds = 0.04", ""), "seed=0", "Gru lacks frame_seconds"),
        (("(stacked)[0]", "(stacked)[0].mT"), "seed=0", "Gru must return (B, T, D)"),
        (("input_lengths // 4", "input_lengths // 2"), "seed=0", "Gru must return (B, T, D)"),
    ],
)
def test_a_mistake_in_a_plug_in_is_named(run, installed, with_gru, edit, setting, message):
    with installed(edit):
        command = [*with_gru, "head.objectives.count.weight=1", "trainer.fast_dev_run=true"]
        assert message in run(*command, setting, status=2).err


def test_two_packages_cannot_share_a_name(run, installed, with_gru):
    with installed(packages=("my-parts", "other-parts")):
        message = run(*with_gru, "trainer.fast_dev_run=true", status=2).err
    assert "my-parts" in message
    assert "other-parts" in message
