"""Fixtures import lazily, so that the loss tests run where only torch and numba are installed."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["MCTRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
