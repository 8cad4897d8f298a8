"""`mctrain segment` as a job: its files, resuming, shards and mistakes."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet

import mctrain
from mctrain.segmentation import job


@pytest.fixture
def segment(run, untrained, speech, tmp_path, monkeypatch):
    """On three recordings whose texts are what the model says. The last is stereo."""
    monkeypatch.chdir(tmp_path)
    clips = sorted(speech["digits"].parent.glob("*.wav"))
    for clip, name in zip(clips, ("in/a/1.wav", "in/b/1.wav", "in/c.flac"), strict=False):
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        samples, rate = soundfile.read(clip)
        soundfile.write(path, np.stack([samples] * 2, 1) if "c" in path.stem else samples, rate)
        text = mctrain.load(untrained()).transcribe(path, "digits").text
        path.with_suffix(".txt").write_text(f"<b> {text.lower()}")

    def segment(*words, out="out", **how):
        options = "--head=digits", "--min-seconds=0", f"--out={out}"
        return run("segment", untrained(), "in", *options, *words, **how).err

    return segment


def test_the_cuts_load_and_the_page_holds_text_as_text(segment, run):
    segment()
    cuts = list(CutSet.from_file("out/cuts.jsonl.gz"))
    assert {cut.recording_id for cut in cuts} == {"a/1", "b/1", "c"}
    for cut in cuts:
        assert cut.load_audio().shape == (1 + (cut.recording_id == "c"), cut.num_samples)
        assert cut.supervisions[0].custom == {"score": 1, "labelled_by": "text"}
    page = Path("out/report.html").read_text()
    assert "<audio" in page
    assert "<bdi>&lt;b&gt;" in page
    segment("--no-examples")
    assert "<bdi>" not in Path("out/report.html").read_text()


def test_a_killed_job_and_shards_give_what_one_run_does(segment, monkeypatch):
    segment(out="whole")
    recognize, seen = job.recognize, []

    def counted(transcriber, path):
        seen.append(path.name)
        if len(seen) == 2:
            raise OSError("killed")
        return recognize(transcriber, path)

    monkeypatch.setattr(job, "recognize", counted)
    segment(status=2)
    assert "1 of 3 recording(s) are transcribed already" in segment()
    segment("--min-score=0.9")
    assert len(seen) == 4
    assert "1 recording(s) to go" in segment("--shard=1/2", out="shards")
    assert not Path("shards/cuts.jsonl.gz").exists()
    segment("--shard=2/2", out="shards")
    assert len(seen) == 7
    assert len({Path(f, "cuts.jsonl.gz").read_bytes() for f in ("whole", "out", "shards")}) == 1
    soundfile.write("in/c.flac", np.zeros(16000), 16000)
    segment()
    assert seen[7:] == ["c.flac"]


def test_bad_files_are_listed_and_the_rest_go_on(segment):
    Path("in/broken.wav").write_text("no audio")
    Path("in/a/1.txt").write_bytes(b"caf\xe9")
    Path("in/c.en.srt").touch()
    said = segment(status=2)
    assert "Passed over" in said
    assert "c.en.srt" in said
    lines = map(json.loads, Path("out/rejected.jsonl").read_text().splitlines())
    faults = {line["recording"]: line["text"] for line in lines if line["reason"] == "unreadable"}
    assert faults.keys() == {"a/1", "broken"}
    assert "not UTF-8" in faults["a/1"]
    assert {cut.recording_id for cut in CutSet.from_file("out/cuts.jsonl.gz")} == {"b/1", "c"}


def test_mistakes_are_refused_and_an_edited_file_is_kept(segment):
    for wrong in ("--shard=0/2", "--shard=2", "--min-score=50", "--max-seconds=nan"):
        assert wrong.partition("=")[0] in segment(wrong, status=2)
    assert "gone.wav does not exist" in segment("gone.wav", status=2)
    segment()
    Path("out/rejected.jsonl").write_text("my notes")
    assert "--overwrite" in segment(status=2)
    assert Path("out/rejected.jsonl").read_text() == "my notes"
