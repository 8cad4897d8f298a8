import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from praatio.textgrid import openTextgrid


@pytest.fixture
def ctm(untrained, run, speech, tmp_path):
    """Of two calls with a speaker on each side, listed in no order."""
    samples = soundfile.read(speech["digits"].with_name("digits-train-0000.wav"))[0]
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", np.resize(samples, (2, 64000)).T, 16000)
    (tmp_path / "wav.scp").write_text("".join(f"{n}{s} {n}.wav\n" for n in "ab" for s in "AB"))
    sides = "".join(f"{n}{s} {n} {s}\n" for n in "ab" for s in "AB")
    (tmp_path / "reco2file_and_channel").write_text(sides)
    (tmp_path / "segments").write_text("1 bA 0 2\n2 aB 0 2\n3 aA 2 4\n4 aA 0 2\n")
    (tmp_path / "text").write_text("1 ONE\n2 TWO 39\n3 SIX\n4 FOUR\n")
    run("align", untrained(), tmp_path, "--head=digits", "--format=ctm", "--out", tmp_path / "out")
    return tmp_path / "out/alignments.ctm"


def test_a_ctm_is_sorted_and_counts_channels_from_one(ctm):
    lines = [line.split() for line in ctm.read_text().splitlines()]
    assert [(*line[:2], line[4], len(line)) for line in lines] == [
        ("a", "1", "FOUR", 6),
        ("a", "1", "SIX", 6),
        ("a", "2", "TWO", 6),
        ("a", "2", "39", 5),
        ("b", "1", "ONE", 6),
    ]


@pytest.mark.parametrize("output", ["timing", "transducer"])
def test_a_textgrid_holds_unspelled_words_anywhere(untrained, run, speech, tmp_path, output):
    texts = ["39 ONE", "ONE 3 9 TWO", "ONE & TWO 39", "39"]
    audio = sorted(speech["digits"].parent.glob("*.wav"))
    rows = (f"{n},{path},{texts[n % 4]}\n" for n, path in enumerate(audio))
    (tmp_path / "t.csv").write_text("id,audio,text\n" + "".join(rows))
    options = "--head=digits", "--format=textgrid", "--output", output, "--out", tmp_path
    assert "cannot spell 36 " in run("align", untrained(), tmp_path / "t.csv", *options).out
    for n in range(len(audio)):
        tier = openTextgrid(str(tmp_path / f"textgrid/{n}.TextGrid"), False).getTier("words")
        assert [entry.label for entry in tier.entries] == texts[n % 4].split()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
def test_sclite_scores_a_ctm_against_a_usual_stm(ctm, tmp_path):
    stm = "a 1 x 0 2 FOUR\na 1 x 2 4 SIX\na 2 y 0 2 TWO 39\nb 1 z 0 2 ONE\n"
    (tmp_path / "r.stm").write_text(stm)
    files = "-r", tmp_path / "r.stm", "stm", "-h", ctm, "ctm"
    command = ["sctk", "sclite", *files, "-o", "rsum", "stdout"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\| Sum +\| +4 +5 +\| +5 +0 +0 +0 ", printed)
