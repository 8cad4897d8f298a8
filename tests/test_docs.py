import dataclasses
import re
from pathlib import Path

import pytest
import yaml

from mctrain.config.compose import load_config

ROOT = Path(__file__).parents[1]


def leaves(section, prefix=""):
    for name, value in vars(section).items():
        if name in ("corpora", "groups"):
            yield from leaves(value["NAME"], f"{name}.NAME.")
        elif dataclasses.is_dataclass(value):
            yield from leaves(value, f"{prefix}{name}.")
        elif name != "heads":
            yield prefix + name, value


def test_the_config_page_has_every_setting_and_its_default():
    page = (ROOT / "docs/config.md").read_text()
    rows = dict(re.findall(r"^\| `([\w.]+)` \|([^|]*)\|", page, re.MULTILINE))
    settings = dict(leaves(load_config(["corpora.NAME={train:x,group:NAME}", "groups.NAME={}"])))
    settings["corpora.NAME.group"] = None
    assert rows.keys() == settings.keys()
    for name, cell in rows.items():
        if name != "run_dir" and (literal := re.fullmatch(r" `([^`]*)` ", cell)):
            assert yaml.safe_load(literal[1]) == settings[name], name


def test_the_config_page_gives_every_setting_a_meaning():
    page = (ROOT / "docs/config.md").read_text()
    assert not re.findall(r"^\| `([\w.]+)` \|.*\| *\|$", page, re.MULTILINE)


@pytest.mark.parametrize("group", ["optimizer", "scheduler", "logger", "callbacks"])
def test_the_config_page_has_each_groups_choices(group):
    [row] = re.findall(
        rf"^\| `{group}` \|(.*)", (ROOT / "docs/config.md").read_text(), re.MULTILINE
    )
    choices = {path.stem for path in (ROOT / "conf" / group).iterdir()}
    assert set(re.findall(r"`(\w+)`", row)) == choices


def test_the_config_page_has_each_presets_sizes():
    page = (ROOT / "docs/config.md").read_text()
    rows = re.findall(r"^\| `encoder\.(\w+)` \|(.*)\|", page, re.MULTILINE)
    for column, preset in enumerate(["tiny", "small", "medium", "large"]):
        encoder = load_config(["corpora.x.train=x", f"encoder={preset}"]).encoder
        assert {key: yaml.safe_load(row.split("|")[column]) for key, row in rows} == vars(encoder)


@pytest.mark.parametrize(
    ("page", "result"),
    [("loss.md", "pruned"), ("alignment.md", "totals"), ("ctc-and-mmi.md", "mmi")],
)
def test_the_python_examples_run(page, result):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(code, names)
    assert names[result].isfinite().all()
