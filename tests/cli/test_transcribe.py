"""The names of transcripts, and arrays in place of files."""

import json
import os
import shutil
from pathlib import Path

import pytest
import soundfile
import torch

import mctrain
from mctrain.errors import UserError


@pytest.fixture
def recordings(speech):
    return sorted(speech["digits"].parent.glob("*.wav"))


@pytest.fixture
def place(recordings, untrained, tmp_path, monkeypatch):
    """Puts another recording at each path, and gives their texts."""
    monkeypatch.chdir(tmp_path)

    def place(*names):
        for name, recording in zip(names, recordings, strict=False):
            Path(name).parent.mkdir(exist_ok=True)
            shutil.copy(recording, name)
        results = mctrain.load(untrained()).transcribe_all(names, "digits", times=False)
        texts = [result.text for result in results]
        assert len(set(texts)) == len(names)
        return texts

    return place


@pytest.fixture
def transcribe(run, untrained):
    return lambda *words, **how: run("transcribe", untrained(), "--head=digits", *words, **how)


def written(folder):
    paths = Path(folder).rglob("*.txt")
    return {str(path.relative_to(folder)): path.read_text().strip() for path in paths}


def test_one_speakers_text_never_replaces_anothers(place, transcribe):
    alice, bob = place("alice/001.wav", "bob/001.wav")
    for both in (["alice/001.wav", "bob/001.wav"], ["bob", "alice"]):
        assert "--parents" in transcribe(*both, "--out=x", "--overwrite", status=2).err
        transcribe(*both, "--out=y", "--parents")
        assert written("y") == {"alice/001.txt": alice, "bob/001.txt": bob}
    transcribe("alice/001.wav", "--out=x")
    assert "alice/001.wav" in transcribe("bob/001.wav", "--out=x", status=2).err
    assert written("x") == {"001.txt": alice}


def test_recordings_of_one_stem_keep_their_suffixes_even_alone(place, transcribe):
    wav, flac, other = place("in/a.wav", "in/A.flac", "in/b.wav")
    transcribe("in/a.wav", "--out=x")
    assert written("x") == {"a.wav.txt": wav}
    transcribe("in", "--out=x")
    assert written("x") == {"a.wav.txt": wav, "A.flac.txt": flac, "b.txt": other}


def test_any_name_that_a_file_can_have(place, transcribe):
    stems = os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8"), "50% a~b", "x" * 251
    paths = [f"in/{stem}.wav" for stem in stems]
    texts = place(*paths)
    for _ in range(2):
        transcribe("in", "--out=x")
    assert [written("x")[f"{stem}.txt"] for stem in stems[:3]] == texts[:3]
    assert texts[3] in written("x").values()
    assert f"in/caf\\udce9.wav\t{texts[0]}\n" in transcribe("in").out
    lines = map(json.loads, transcribe("in", "--format=json").out.splitlines())
    assert {line["audio"] for line in lines} == set(paths)


def test_each_file_of_a_folder_is_transcribed_or_named(place, transcribe):
    place("in/a.aiff", "elsewhere/b.wav", "in/.c.wav")
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/notes.pdf").write_text("not audio")
    Path("in/a.txt").write_text("a person's transcript")
    printed = transcribe("in", "--out=x")
    assert written("x").keys() == {"a.txt", "linked/b.txt"}
    assert all(name in printed.err for name in ("notes.pdf", ".c.wav", "1 .txt file"))


def test_an_array_gives_what_its_file_gives(recordings, untrained):
    model, path = mctrain.load(untrained()), recordings[0]
    samples, rate = soundfile.read(path)
    result, alignment = model.transcribe(path, "digits"), model.align(path, "one two", "digits")
    for array in (samples, torch.tensor(samples), soundfile.read(path, dtype="int16")[0]):
        assert model.transcribe(array, sample_rate=rate, head="digits") == result
        assert model.align(array, "one two", "digits", sample_rate=rate).words == alignment.words
    bad, good = model.transcribe_all([samples * float("nan"), samples], "digits", sample_rate=rate)
    assert isinstance(bad, UserError)
    assert good.text == result.text
    for call, message in [
        (lambda: model.transcribe(samples, "digits"), "needs its rate"),
        (lambda: model.align(samples, "one", "digits"), "needs its rate"),
        (lambda: model.transcribe(path, "digits", sample_rate=rate), "has its own"),
        (lambda: model.transcribe_all(samples, "digits", sample_rate=rate), "takes a list"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
