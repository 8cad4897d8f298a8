"""Fixtures import lazily, so that the loss tests run where only torch and numba are installed."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest


def _shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["MCTRAIN_CACHE"] = str(_shared_folder(tmp_path_factory) / "cache")


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """The cuts manifests of two tiny synthetic corpora."""
    from mctrain.data.synthetic.corpora import write_corpus

    manifests = {}
    for name in ("digits", "commands"):
        folder = tmp_path_factory.mktemp(name)
        write_corpus(name, "train", 24, folder)
        manifests[name] = folder / "cuts.jsonl"
    return manifests


@pytest.fixture(scope="session")
def tiny(speech):
    """Overrides for a quick run on `speech`."""
    return [
        f"corpora.digits.train={speech['digits']}",
        f"corpora.commands.train={speech['commands']}",
        "encoder=tiny",
        "encoder.layers=1",
        "batch.max_seconds=12",
        "trainer.accelerator=cpu",
        "trainer.precision=32-true",
    ]


@pytest.fixture
def run(capsys):
    """Run `mctrain` in this process, check its exit status, and return what it printed."""
    import torch

    from mctrain.cli.main import main

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    yield run
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The run folder of the demo recipe, shortened. The test processes share one."""
    from filelock import FileLock

    folder = _shared_folder(tmp_path_factory) / "demo"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            folder.mkdir()
            script = Path(__file__).parents[1] / "train.py"
            command = [
                sys.executable,
                script,
                "+recipe=demo",
                "trainer.max_steps=700",
                "run_dir=run",
            ]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            assert "Warning" not in done.stderr
            assert "WER" in done.stdout
    return folder / "run"


@pytest.fixture(scope="session")
def untrained(tiny, tmp_path_factory):
    """Makes a checkpoint whose random weights say a token on many frames."""
    import torch

    from mctrain.config.compose import load_config
    from mctrain.models.checkpoint import pack, write_checkpoint
    from mctrain.models.recognizer import Recognizer
    from mctrain.prepare.setup import Setup

    @cache
    def untrained(*overrides):
        torch.manual_seed(0)
        sizes = ["encoder.layers=3", "encoder.half_rate_layers=1"]
        model = Recognizer(Setup.prepare(load_config([*tiny, *sizes, *overrides])).spec)
        model.input_mean[...], model.input_std[...] = -6, 4
        for head in model.heads:
            if "transducer" in head.outputs:
                torch.nn.init.normal_(head.output().joiner.weight)
                torch.nn.init.normal_(head.output().predictor.output.weight, std=0.1)
        write_checkpoint(pack(model, {}), path := tmp_path_factory.mktemp("untrained") / "m.ckpt")
        return path

    return untrained
