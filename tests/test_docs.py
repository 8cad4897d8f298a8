import ast
import dataclasses
import glob
import re
import runpy
import shlex
from pathlib import Path

import pytest
import yaml

from mctrain.config.compose import load_config

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/*.md")]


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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for path, _, anchor in (link.partition("#") for link in targets if "://" not in link):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists()
        or (anchor and anchor not in anchors(target / "README.md" if target.is_dir() else target))
    ]
    assert not broken


def test_the_readme_links_every_page():
    assert not set(ROOT.glob("docs/*.md")) - {target for target, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize(
    ("page", "base"), [("docs/architecture.md", ROOT / "mctrain"), ("CONTRIBUTING.md", ROOT)]
)
def test_the_files_that_a_page_names_exist(page, base):
    names = re.findall(r"`(\w+/[\w./]*)`", prose(ROOT / page))
    assert names
    assert not [name for name in names if not (base / name).exists()]


def test_the_api_reference_is_what_the_docstrings_give():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == page, "run python docs/make_api.py"


def test_the_api_reference_has_every_name_of_the_package():
    import mctrain

    listed = re.findall(r"^### `mctrain\.(\w+)`", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(listed) == set(dir(mctrain))


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_bytes()) for path in ROOT.glob("mctrain/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quotes = re.findall(r'"([^"]+)"', prose(ROOT / "docs/troubleshooting.md"))
    assert quotes
    assert not [quote for quote in quotes if quote not in strings]


def test_the_tutorials_commands_run(run, tmp_path, monkeypatch):
    """Training is cut to two steps, so only the output from before it is compared."""
    page = (ROOT / "docs/tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("mine/recipe").mkdir(parents=True)
    Path("mine/recipe/two.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    cache = load_config(["+recipe=two"], "mine").data.cache_dir
    for command, shown in re.findall(r"```console\n\$ mctrain (.*?)\n(.*?)```", page, re.DOTALL):
        typed = shlex.split(command.replace("~/.cache/mctrain", cache))
        name, *arguments = (glob.glob(x)[0] if "*" in x else x for x in typed)  # noqa: PTH207
        if name == "train":
            arguments.append("trainer.max_steps=2")
        printed = run(name, *arguments)
        if name in ("check", "plan"):
            lines = [line.split() for line in (printed.out + printed.err).splitlines()]
            assert not [line for line in shown.splitlines() if line.split() not in lines]
    for output in ("runs/two/report.html", "aligned/alignments.ctm", "exported/encoder.onnx"):
        assert Path(output).stat().st_size
