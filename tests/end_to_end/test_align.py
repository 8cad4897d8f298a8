"""Alignment with the demo's model, against the synthesiser's exact word times."""

import json

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, SupervisionSegment, SupervisionSet, fastcopy
from praatio.textgrid import openTextgrid

import mctrain
from mctrain.errors import UserError
from mctrain.inference.alignment import aligner, long_audio


@pytest.fixture(scope="module")
def cuts(speech):
    return (
        CutSet.from_file(speech["digits"])
        .with_recording_path_prefix(speech["digits"].parent)
        .to_eager()
    )


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def with_text(cut, text, **changes):
    return fastcopy(cut, supervisions=[fastcopy(cut.supervisions[0], text=text)], **changes)


def test_word_times_are_true(demo, run, speech, cuts, tmp_path):
    run("align", demo, speech["digits"], "--head", "a", "--out", tmp_path)
    errors = []
    for line, cut in zip(lines(tmp_path / "alignments.jsonl"), cuts, strict=True):
        assert line["id"] == cut.id
        for word, truth in zip(line["words"], cut.supervisions[0].alignment["word"], strict=True):
            assert word["word"] == truth.symbol
            errors.append([word["start"] - truth.start, word["end"] - truth.end])
    assert (np.median(np.abs(errors), axis=0) <= [0.04, 0.06]).all()


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_words_move_with_what_is_put_before_them(demo, cuts, tmp_path, noise):
    model, moves = mctrain.load(demo), []
    for cut in list(cuts)[:10]:
        before = np.random.default_rng(0).normal(0, noise, 48000)
        soundfile.write(tmp_path / "late.wav", np.concatenate([before, cut.load_audio()[0]]), 16000)
        paths = cut.recording.sources[0].source, tmp_path / "late.wav"
        early, late = (model.align(path, cut.supervisions[0].text, "a").words for path in paths)
        moves += [b.start - a.start for a, b in zip(early, late, strict=True)]
    assert np.mean(np.abs(np.array(moves) - 3) < 0.081) >= 0.95


def test_each_format_reads_back_with_the_words_as_written(demo, run, cuts, tmp_path):
    audio = np.concatenate([np.zeros(100 * 16000), cuts[0].load_audio()[0]])
    soundfile.write(tmp_path / "long.wav", audio, 16000)
    first, second, *rest = cuts[0].supervisions[0].text.lower().split()
    words = [f'"{first}-{second}",', *rest, "привет"]
    cut = Recording.from_file(tmp_path / "long.wav").to_cut().truncate(offset=100)
    cut.supervisions = [SupervisionSegment("s", "long", 0, cut.duration, text=" — ".join(words))]
    names = ["../../escape", "A", "a", "a"]
    CutSet([fastcopy(cut, id=name) for name in names]).to_file(tmp_path / "cuts.jsonl")
    formats = [f"--format={name}" for name in ("jsonl", "ctm", "textgrid", "lhotse")]
    run(
        "align",
        demo,
        tmp_path / "cuts.jsonl",
        "--head",
        "a",
        "--out",
        out := tmp_path / "a/b",
        *formats,
    )
    timed = lines(out / "alignments.jsonl")[0]["words"]
    assert [word["word"] for word in timed] == words
    assert 0 <= timed[0]["start"] < timed[-1]["end"] <= cut.duration
    grids = list(tmp_path.rglob("*.TextGrid"))
    assert (len({path.name.lower() for path in grids}), {path.parent for path in grids}) == (
        4,
        {out / "textgrid"},
    )
    tier = openTextgrid(str(grids[0]), False).getTier("words")
    assert [tuple(entry) for entry in tier.entries] == [
        (w["start"], w["end"], w["word"]) for w in timed
    ]
    pieces = next(iter(CutSet.from_file(out / "aligned_cuts.jsonl.gz"))).trim_to_alignments(
        "word", max_pause=-1
    )
    starts = pytest.approx([100 + word["start"] for word in timed], abs=1e-3)
    assert [piece.supervisions[0].text for piece in pieces] == words
    assert [piece.start for piece in pieces] == starts
    whole = SupervisionSet.from_segments([SupervisionSegment("s", "long", 0, 200)])
    items = whole.with_alignment_from_ctm(out / "alignments.ctm")[0].alignment["word"][::4]
    assert ([item.symbol for item in items], [item.start for item in items]) == (words, starts)


@pytest.mark.parametrize("output", ["timing", "transducer"])
def test_bad_texts_rank_worst_and_the_impossible_are_listed(demo, run, cuts, tmp_path, output):
    changed, texts = list(cuts), [cut.supervisions[0].text for cut in cuts]
    wrong = "SEVEN" if not texts[2].startswith("SEVEN") else "TWO"
    bad = [texts[0] + " ZERO", texts[1].partition(" ")[2], f"{wrong} {texts[2].partition(' ')[2]}"]
    changed[:5] = map(with_text, changed[:5], [*bad, "?", "ONE " * 500])
    changed[5] = changed[5].with_recording_path_prefix("/")
    changed[5].recording.sources[0].source = "/gone.wav"
    changed[6] = fastcopy(
        changed[6],
        duration=5000,
        supervisions=[fastcopy(changed[6].supervisions[0], duration=5000)],
    )
    CutSet(changed).to_file(tmp_path / "cuts.jsonl")
    run(
        "align",
        demo,
        tmp_path / "cuts.jsonl",
        "--head=a",
        "--out",
        tmp_path,
        "--drop-worst=3",
        "--output",
        output,
    )
    reasons = [line["reason"] for line in lines(tmp_path / "unaligned.jsonl")]
    for reason, part in zip(
        reasons, ["no words", "too few", "gone.wav does not exist", "before the cut"], strict=True
    ):
        assert part in reason
    assert {line["id"] for line in lines(tmp_path / "ranking.jsonl")[:3]} == set(list(cuts.ids)[:3])
    assert list(CutSet.from_file(tmp_path / "kept.jsonl.gz").ids) == list(cuts.ids)[7:]


def test_a_long_file_loses_and_doubles_no_words_and_aligns(demo, run, cuts, tmp_path):
    model, paths = mctrain.load(demo), [cut.recording.sources[0].source for cut in cuts]
    alone = model.transcribe_all(paths, "a")
    right = [
        cut
        for cut, result in zip(cuts, alone, strict=True)
        if result.text == cut.supervisions[0].text
    ] * 3
    soundfile.write(
        path := tmp_path / "long.flac", np.concatenate([c.load_audio()[0] for c in right]), 16000
    )
    offsets = np.cumsum([0] + [cut.duration for cut in right])
    truth = [
        w.with_offset(t)
        for c, t in zip(right, offsets, strict=False)
        for w in c.supervisions[0].alignment["word"]
    ]
    assert offsets[-1] > 100
    aligned = model.align(path, " ".join(word.symbol for word in truth), "a").words
    assert np.median([abs(a.start - b.start) for a, b in zip(aligned, truth, strict=True)]) <= 0.04
    timed = model.transcribe(path, "a").words
    overlapping = [
        [w.word for w in timed if word.start <= (w.start + w.end) / 2 <= word.end] for word in truth
    ]
    assert (
        np.mean([texts == [word.symbol] for texts, word in zip(overlapping, truth, strict=True)])
        > 0.95
    )
    assert abs(len(timed) - len(truth)) <= 0.02 * len(truth)
    srt, vtt = (
        run("transcribe", demo, path, "--head=a", "--format", form).out for form in ("srt", "vtt")
    )
    assert srt.startswith(f"1\n00:00:00,{round(1000 * timed[0].start):03} --> ")
    assert vtt == "WEBVTT\n\n" + srt.replace(",", ".")
    assert [word for cue in srt.split("\n\n")[:-1] for word in cue.split("\n")[2].split()] == [
        w.word for w in timed
    ]


@pytest.fixture
def long_recording(cuts, tmp_path):
    """All the cuts in one file, and its words with their true times."""
    soundfile.write(tmp_path / "all.wav", np.concatenate([c.load_audio()[0] for c in cuts]), 16000)
    offsets = zip(cuts, np.cumsum([0] + [cut.duration for cut in cuts]), strict=False)
    words = [w.with_offset(t) for c, t in offsets for w in c.supervisions[0].alignment["word"]]
    return tmp_path / "all.wav", words


def test_aligning_in_parts_gives_the_times_of_the_whole(demo, long_recording, monkeypatch):
    model, (path, truth) = mctrain.load(demo), long_recording
    text = " ".join("39" if n % 40 == 7 else word.symbol for n, word in enumerate(truth))
    whole = model.align(path, text, "a")
    monkeypatch.setattr(long_audio, "_PART_SECONDS", 12)
    monkeypatch.setattr(aligner, "_MAX_CELLS", len(whole.tokens) * whole.tokens[-1].frame // 2)
    parts = model.align(path, text, "a")
    assert [word.word for word in parts.words] == text.split()
    assert [(t.position, t.id) for t in parts.tokens] == [(t.position, t.id) for t in whole.tokens]
    for ours, theirs in ((parts.words, whole.words), (parts.tokens, whole.tokens)):
        assert (
            np.mean([abs(a.end - b.end) < 0.09 for a, b in zip(ours, theirs, strict=True)]) > 0.95
        )
    assert abs(parts.tokens[-1].frame - whole.tokens[-1].frame) <= 2
    with pytest.raises(UserError, match="never agree from 0 s"):
        model.align(path, "ONE " * len(whole.tokens), "a")


def test_segment_keeps_right_labels_in_whole_words(demo, run, long_recording, tmp_path):
    path, truth = long_recording
    words = [word.symbol.lower() for word in truth]
    path.with_suffix(".txt").write_text("Chapter 1\n" + " ".join(words[:20] + words[30:]))
    run("segment", demo, path, "--head=a", "--out", tmp_path / "out", "--max-seconds=6")
    kept = 0
    for cut in CutSet.from_file(tmp_path / "out/cuts.jsonl.gz"):
        inside = [w for w in truth if cut.start < w.end - 0.04 and w.start + 0.04 < cut.end]
        assert cut.supervisions[0].text.upper().split() == [word.symbol for word in inside]
        kept += len(inside)
    assert kept > 0.6 * len(truth)


@pytest.mark.parametrize("output", ["timing", "transducer"])
def test_digits_span_their_speech_and_have_no_confidence(demo, cuts, output):
    model, errors = mctrain.load(demo), []
    for cut in cuts.filter(lambda cut: len(cut.supervisions[0].text.split()) >= 4):
        first, _, _, *rest = (truth := cut.supervisions[0].alignment["word"])
        text = " ".join([first.symbol, "39", *(word.symbol for word in rest)])
        words = model.align(cut.recording.sources[0].source, text, "a", output).words
        assert [word.word for word in words if word.confidence is None] == ["39"]
        errors.append([words[1].start - truth[1].start, words[1].end - truth[2].end])
    assert len(errors) > 5
    # A transducer does not know where the word before has ended.
    assert (np.median(np.abs(errors), axis=0) <= (0.06 if output == "timing" else 0.4)).all()
