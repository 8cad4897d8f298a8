"""Each command's use of the guard on outputs."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def corpus(speech, tmp_path, monkeypatch):
    """Three recordings in `wavs`, listed in `train.csv`, in the current folder."""
    monkeypatch.chdir(tmp_path)
    Path("wavs").mkdir()
    for name, path in zip("abc", sorted(speech["digits"].parent.glob("*.wav")), strict=False):
        shutil.copy(path, f"wavs/{name}.wav")
    rows = "".join(f"{name},wavs/{name}.wav,one two\n" for name in "abc")
    Path("train.csv").write_text(f"id,path,text\n{rows}")
    Path("run").mkdir()
    Path("run/config.yaml").write_text("seed: 1")


@pytest.fixture
def command(corpus, run, untrained, tiny):
    shutil.copy(untrained(), "run/model.ckpt")

    def command(line, status=0):
        settings = [*tiny, "corpora.digits.train=train.csv"] if line.startswith("plan") else []
        return run(*line.split(), *settings, status=status)

    return command


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("transcribe run wavs --head digits --out wavs", "wavs/c.txt"),
        ("align run train.csv --head digits --format textgrid --out x", "x/textgrid/c.TextGrid"),
        ("eval run --data train.csv --head digits --out x", "x/results.json"),
        ("import train.csv cuts.jsonl --features", "cuts.lca"),
        ("plan --batches batches.jsonl", "batches.jsonl"),
        ("average run --out mean.ckpt", "mean.ckpt"),
        ("report run", "report.html"),
    ],
)
def test_a_command_runs_again_but_an_edit_needs_overwrite(command, line, output):
    command(line)
    command(line)
    for path in set(Path(output).parent.glob("[ab].[tT]*")):  # an early refusal writes none again
        path.unlink()
    Path(output).write_text("corrected")
    before = contents()
    assert f"{output} has changed" in command(line, status=2).err
    assert contents() == before
    command(f"{line} --overwrite")
    assert Path(output).read_bytes() != b"corrected"


@pytest.mark.parametrize(
    "line",
    [
        "import cuts.jsonl ./wavs/../cuts.jsonl",
        "import cuts.jsonl cuts.jsonl.gz --features",  # whose features are in cuts.lca
        "plan --batches train.csv",
        "plan --batches wavs/b.wav",
        "plan --batches test.csv corpora.digits.test=test.csv",
        "average run --out run/model.ckpt",
        "report run --out run/model.ckpt",
        "report run --out run/config.yaml",
        "transcribe run wavs/a.wav --head digits --phrases a.txt --out .",
        "align run x/kept.jsonl.gz --head digits --drop-worst 1 --out x",
    ],
)
def test_an_input_is_never_replaced(command, line):
    command("import train.csv cuts.jsonl --features")
    command("import train.csv x/kept.jsonl.gz")
    shutil.copy("train.csv", "test.csv")
    Path("a.txt").write_text("one")
    before = contents()
    assert "is an input" in command(f"{line} --overwrite", status=2).err
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("transcribe run wavs --head digits --head commands", "--head is given 2 times"),
        ("average run --out=a --out b", "--out is given 2 times"),
        ("report run --examples --no-examples", "--examples is given 2 times"),
        ("transcribe run wavs --overwrite", "does nothing without --out"),
        ("transcribe run wavs --n-best 2", "does nothing without --format json"),
        ("plan --overwrite", "does nothing without --batches"),
        ("align run train.csv --out x --drop-worst 1.5", "or a count"),
    ],
)
def test_no_option_is_ignored(command, line, message):
    assert message in command(line, status=2).err


def test_what_is_given_twice_is_named(command):
    assert "given 2 times" in command("average run run/model.ckpt --out x").err
    assert "given 2 times" in command("report run ./wavs/../run").err
    assert "given 2 times" in command("transcribe run wavs wavs/a.wav --head digits --out y").err


def test_a_tilde_that_the_shell_left_is_the_home_folder(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    command("transcribe ~/run ~/wavs/a.wav --head digits --out=~/texts")
    assert Path("texts/a.txt").exists()
    assert not Path("~").exists()
