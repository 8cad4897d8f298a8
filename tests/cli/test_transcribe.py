"""The names of transcripts, and arrays in place of files."""

import json
import os
import shutil
from pathlib import Path

import pytest
import soundfile
import torch

import mctrain
from mctrain.decoding.hypothesis import Hypothesis, Word
from mctrain.errors import UserError
from mctrain.inference.model import Model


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


def test_a_source_and_files_give_the_same_words_also_as_cuts(place, transcribe):
    from lhotse import CutSet

    texts = place("a.wav", "b.wav")
    Path("x.csv").write_text("id,audio,text\na,a.wav,old\nb,b.wav,old\nc,gone.wav,old\n")
    assert transcribe("x.csv", status=2).out == f"a\t{texts[0]}\nb\t{texts[1]}\n"
    transcribe("--data=x.csv", "--format=lhotse", "--out=source", status=2)
    transcribe("a.wav", "b.wav", "--format=lhotse", "--out=files")
    for folder in ("source", "files"):
        cuts = list(CutSet.from_file(f"{folder}/cuts.jsonl.gz"))
        assert [cut.supervisions[0].text for cut in cuts] == texts
        assert [w.symbol for w in cuts[0].supervisions[0].alignment["word"]] == texts[0].split()
        assert cuts[1].load_audio().shape == (1, soundfile.info("b.wav").frames)
    for wrong in (["x.csv", "--format=srt"], ["a.wav", "--data=x.csv"], ["a.wav", "--part=x"], []):
        transcribe(*wrong, status=2)


def test_subtitles_keep_to_the_limits_that_are_given(transcribe, monkeypatch):
    said = Hypothesis("", (), words=tuple(Word("word", n, n + 0.9, 1) for n in range(12)))
    monkeypatch.setattr(Model, "transcribe_all", lambda *_, **__: iter([said]))
    assert transcribe("a.wav", "--format=srt").out.count("-->") == 2
    for limit, cues in (("--line-length=9", 6), ("--cue-seconds=3", 4)):
        assert transcribe("a.wav", "--format=srt", limit).out.count("-->") == cues
        assert "srt or vtt" in transcribe("a.wav", limit, status=2).err
