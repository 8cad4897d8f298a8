"""The demo recipe, shortened, and then all that a user does with its model."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from lhotse import CutSet

import mctrain


def test_it_learns_and_evaluation_agrees(demo, run):
    results = json.loads((demo / "results.json").read_text())
    assert all(result["wer"] < 15 for result in results["corpora"].values())
    again = json.loads(run("eval", demo, "--json").out)
    for result in (*results["corpora"].values(), *again["corpora"].values()):
        assert result.pop("real_time_factor") > 0
    assert again == results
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
    assert "heads a, b" in run("transcribe", demo, tmp_path / "notes.wav", status=2).err
    assert "no head c" in run("eval", demo, "--head", "c", status=2).err
    assert (
        "notes.wav" in run("transcribe", demo, tmp_path / "notes.wav", "--head", "a", status=2).err
    )
    assert "no model.ckpt" in run("eval", tmp_path, status=2).err


def test_one_bad_file_in_a_folder_does_not_stop_the_others(demo, run, speech, tmp_path):
    for number, path in enumerate(sorted(speech["digits"].parent.glob("*.wav"))[:2]):
        (tmp_path / f"in/{number}").mkdir(parents=True)
        (tmp_path / f"in/{number}/x.WAV").write_bytes(path.read_bytes())
    (tmp_path / "in/0/y.mp3").write_text("not audio")
    printed = run(
        "transcribe", demo, tmp_path / "in", "--head=a", "--format=json", "--n-best=2", status=2
    )
    assert "y.mp3 is not readable audio" in printed.err
    for line in (lines := list(map(json.loads, printed.out.splitlines()))):
        assert (
            " ".join(word["word"] for word in line["words"])
            == line["text"]
            == line["n_best"][0]["text"]
        )
    assert len(lines) == 2
    run("transcribe", demo, tmp_path / "in", "--head=a", "--out", tmp_path / "out", status=2)
    assert {path.read_text().strip() for path in tmp_path.glob("out/[01]/x.txt")} == {
        line["text"] for line in lines
    }


def test_a_matrix_and_a_paired_test(demo, untrained, run, speech):
    results = json.loads(
        run("eval", demo, "--matrix", "--beam=1", "--against", demo, "--json").out
    )["corpora"]
    for head, other in ("ab", "ba"):
        result = results[head]
        assert result["heads"][head]["wer"] == result["wer"] < 15 < result["heads"][other]["wer"]
        assert result["wer_interval"][0] <= result["wer"] <= result["wer_interval"][1]
        assert (result["against"]["difference"], result["against"]["p_value"]) == (0, 1)
    rival = untrained("corpora.digits.head=one", "corpora.commands.head=one")
    assert (
        "p = 0.000"
        in run("eval", demo, "--data", speech["digits"], "--head=a", "--against", rival).out
    )


def test_unreadable_audio_is_scored_as_deleted_and_shows_in_the_status(demo, run, speech, tmp_path):
    copy = shutil.copytree(speech["digits"].parent, tmp_path / "copy")
    (copy / "digits-train-0003.wav").write_bytes(b"")
    printed = run("eval", demo, "--data", copy, "--head=a", "--json", status=1)
    result = json.loads(printed.out)["corpora"]["copy"]
    assert (result["utterances"], result["unreadable"]) == (24, 1)
    assert result["deletions"] >= 2
    assert "digits-train-0003.wav" in printed.err


def test_an_average(demo, untrained, run, tmp_path):
    def weights(path):
        return torch.load(path, weights_only=True)["weights"]

    first, second = sorted(demo.glob("checkpoints/best*"))[:2]
    run("average", first, first, first, "--out", tmp_path / "same.ckpt")
    torch.testing.assert_close(weights(tmp_path / "same.ckpt"), weights(first), atol=0, rtol=0)
    run("average", first, second, "--out", tmp_path / "mean.ckpt")
    means = {name: (values + weights(second)[name]) / 2 for name, values in weights(first).items()}
    torch.testing.assert_close(weights(tmp_path / "mean.ckpt"), means)
    assert "an input" in run("average", demo, first, "--out", demo / "model.ckpt", status=2).err
    lower = untrained("head.text.case=lower")
    assert (
        "different tokenizers"
        in run("average", untrained(), lower, "--out", tmp_path / "x", status=2).err
    )


@pytest.mark.parametrize("option", ["--lm={} --lm-weight=8", "--phrases={} --boost=30"])
def test_a_strong_language_model_or_phrase_changes_the_words(demo, run, speech, tmp_path, option):
    path = speech["commands"].with_name("commands-train-0000.wav")
    (tmp_path / "text").write_text("Close music.\n" * 50)
    assert "CLOSE MUSIC" not in run("transcribe", demo, path, "--head=b").out
    options = option.format(tmp_path / "text").split()
    assert "CLOSE MUSIC" in run("transcribe", demo, path, "--head=b", "--beam=32", *options).out
