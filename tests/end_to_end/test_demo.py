"""The demo recipe, shortened, and then all that a user does with its model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from lhotse import CutSet

import mctrain

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [
        sys.executable,
        ROOT / "train.py",
        "+recipe=demo",
        "trainer.max_steps=700",
        "run_dir=run",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert "WER" in done.stdout
    return folder / "run"


def test_it_learns_and_evaluation_agrees(demo, run):
    results = json.loads((demo / "results.json").read_text())
    assert all(result["wer"] < 15 for result in results["corpora"].values())
    assert json.loads(run("eval", demo, "--json").out) == results
    printed = run(
        "eval", demo, "--data", "{path: 'synthetic:commands', part: test}", "--head", "a", "--json"
    )
    assert json.loads(printed.out)["corpora"]["commands"]["wer"] >= 100


def test_a_file_gets_the_words_that_it_gets_in_a_batch(demo, run, speech, tmp_path):
    run("eval", demo / "model.ckpt", "--data", speech["digits"], "--head", "a", "--out", tmp_path)
    batched = [
        json.loads(line) for line in (tmp_path / "hypotheses.jsonl").read_text().splitlines()
    ]
    files = [speech["digits"].with_name(f"{line['id']}.wav") for line in batched]
    printed = run("transcribe", demo, *files, "--head", "a", "--format", "json").out
    assert [json.loads(line)["text"] for line in printed.splitlines()] == [
        b["hypothesis"] for b in batched
    ]


def test_any_rate_and_any_channels_transcribe(demo, speech, tmp_path):
    model = mctrain.load(demo)
    path = speech["digits"].with_name(f"{CutSet.from_file(speech['digits'])[0].id}.wav")
    samples = soxr.resample(soundfile.read(path)[0], 16000, 44100)
    soundfile.write(tmp_path / "x.flac", np.stack([samples / 2, 1.4 * samples], axis=1), 44100)
    assert (
        model.transcribe(tmp_path / "x.flac", head="a").text
        == model.transcribe(path, head="a").text
        != ""
    )
    for length in (0, 480):
        soundfile.write(tmp_path / "short.wav", samples[:length], 16000)
        assert model.transcribe(tmp_path / "short.wav", head="a").text == ""


def test_mistakes_with_a_model_are_named(demo, run, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    assert "has a, b" in run("transcribe", demo, tmp_path / "notes.wav", status=2).err
    assert "no head c" in run("eval", demo, "--head", "c", status=2).err
    assert (
        "notes.wav" in run("transcribe", demo, tmp_path / "notes.wav", "--head", "a", status=2).err
    )
    assert "no model.ckpt" in run("eval", tmp_path, status=2).err
