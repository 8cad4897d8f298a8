import subprocess
import sys
from pathlib import Path

import pytest

from mctrain.config.compose import load_config
from mctrain.data.source import Source
from mctrain.decoding.search_config import SearchConfig


@pytest.mark.parametrize(
    ("value", "source"),
    [
        ("[a,b]", ["a", "b"]),
        ("{path:a,origin:x}", Source("a", origin="x")),
        ("/données (new)/語.jsonl", "/données (new)/語.jsonl"),
    ],
)
def test_a_source_replaces_the_recipes(value, source):
    config = load_config(["+recipe=an4_fsdd", f"corpora.an4.train={value}"])
    assert config.corpora["an4"].train == source


@pytest.mark.parametrize("rules", ["16:32,64", "128=64:128,256/256=32,64"])
def test_size_rules_need_no_quotes(rules):
    assert load_config(["recipe=demo", f"batch.size_rules={rules}"]).batch.size_rules == rules


def test_each_search_setting_is_an_option(run):
    for command in ("eval", "transcribe"):
        shown = run(command, "--help").out
        assert all(f"--{name.replace('_', '-')} " in shown for name in vars(SearchConfig()))


def test_help_needs_no_torch_and_a_plan_no_lightning(tiny):
    for arguments, heavy in ((["--help"], "torch"), (["plan", *tiny], "pytorch_lightning")):
        command = [sys.executable, "-X", "importtime", "-m", "mctrain", *arguments]
        imported = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stderr.split()
        assert "typer" in imported
        assert heavy not in imported


def test_the_version_is_the_changelogs_first(run):
    version = run("--version").out.split()[1]
    assert (Path(__file__).parents[2] / "CHANGELOG.md").read_text().split("## ")[1].split()[
        0
    ] == version
