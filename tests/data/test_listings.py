"""All that a listing says is used, refused by name, or named as unused."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, SupervisionSegment, fastcopy

from mctrain.data import readers
from mctrain.data.readers.tags import strip_tags
from mctrain.data.source import DataConfig
from mctrain.errors import UserError
from mctrain.plugins import Registry
from tests.data.media import chirp
from tests.data.test_manifests import open_corpus, read

SIDES = np.stack([chirp(3), chirp(3)[::-1]], 1)
COMMANDS = DataConfig(allow_commands=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current one. It holds 3 s of stereo, and its left side alone."""
    monkeypatch.chdir(tmp_path)
    soundfile.write("st.wav", SIDES, 16000, "FLOAT")
    soundfile.write("a.wav", SIDES[:, 0], 16000, "FLOAT")
    return tmp_path


def save(folder, **files):
    for name, content in files.items():
        (path := folder / name.replace("__", ".")).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(content)
    return folder


def table(folder, content):
    return read(save(folder, t__csv=content) / "t.csv")


def faults(run, *overrides, status=0):
    printed = run("check", "encoder=tiny", *overrides, "--json", status=status)
    return {fault["kind"]: fault["message"] for fault in json.loads(printed.out)["faults"]}


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("begin_time,end_time", "0.5,1.5"),
        ("start_ms,end_ms", "500,1500"),
        ("Start Time (ms),Duration [s]", "500,1"),
        ("startMs,durationMs", "500,1000"),
        ("segment_start,segment_end", '"0,5","1,5"'),
        ("onset,offset", "0.5,1.5"),
        ("offset,duration", "0.5,1"),
        ("t_start,t_end", "0.5,1.5"),
        ("stime,etime", "0.5,1.5"),
        ("tmin,tmax", "0.5,1.5"),
        ("from,to", "00:00:00.500,0:01.5"),
        ("start,end,start_sample", "0.5,1.5,8000"),
    ],
)
def test_times_by_any_usual_heading(folder, headings, cells):
    [utterance] = table(folder, f"audio,{headings},text\na.wav,{cells},yes\n")
    np.testing.assert_array_equal(utterance.samples(), SIDES[8000:24000, 0])


@pytest.mark.parametrize("cells", [("0", "1"), ("A", "b"), ("left", "Right"), ("0.0", "1.0")])
def test_a_channel_column_picks_the_side(folder, cells):
    rows = table(folder, "audio,Channel,text\n" + "".join(f"st.wav,{c},x\n" for c in cells))
    assert [utterance.cut.id for utterance in rows] == ["st-ch0", "st-ch1"]
    np.testing.assert_array_equal(np.stack([u.samples() for u in rows], 1), SIDES)


@pytest.mark.parametrize(
    ("headings", "cells", "message"),
    [
        ("start_frame,end_frame", "50,150", "the column start_frame"),
        ("start,duration_samples", "0,16000", "end or duration"),
        ("startsample,endsample", "8000,24000", "the column startsample"),
        ("timestamp,x", "0.5-1.5,", "the column timestamp"),
        ("channel_no,x", "1,", "the column channel_no"),
        ("start,start_ms,end", "1,1000,2", "start and start_ms"),
        ("start_ms,end_ms", '500,"1,500"', "line 2: the comma in its end_ms"),
        ("start,end", ",1.5", "line 2: it has an end, but its start is empty"),
        ("channel,x", "2,", "line 2: .* count from 0"),
        ("channel,x", "BBC,", "line 2: its channel is 'BBC'"),
    ],
)
def test_a_column_that_could_be_misread_is_refused_by_name(folder, headings, cells, message):
    with pytest.raises(UserError, match=message):
        table(folder, f"audio,{headings},text\nst.wav,{cells},yes\n")


def test_unused_columns_and_fields_are_named_once(folder, capsys):
    for _ in range(2):
        table(folder, "audio,text,gender,duration,\na.wav,yes,f,3,\na.wav,no,m,3,\n")
    assert capsys.readouterr().err.count("not used: gender, duration.") == 1
    line = {"audio_filepath": "st.wav", "text": "x", "lang": "en", "channel_selector": 1}
    [utterance] = read(save(folder, m__json=json.dumps(line | {"duration": 1})) / "m.json")
    np.testing.assert_array_equal(utterance.samples(), SIDES[:16000, 1])
    said = capsys.readouterr().err
    assert "not used: lang." in said
    assert "only the first 1 s of 3.00 s" in said


def test_ljspeech_never_takes_a_speaker_for_the_text(folder):
    (folder / "wavs").mkdir(), (folder / "a.wav").rename(folder / "wavs/u.1.wav")
    for line in ("u.1|good morning|speaker_a", "u.1|anne|good morning", "u.1|42|p225"):
        with pytest.raises(UserError, match=r"line 1: .* such as `id\|text\|speaker`"):
            read(save(folder, metadata__csv=line))
    [utterance] = read(save(folder, metadata__csv="id|speaker|text\nu.1|anne|good morning"))
    assert (utterance.text, utterance.cut.supervisions[0].speaker) == ("good morning", "anne")
    assert len(utterance.samples()) == 48000
    for listing in (
        'My corpus||\n\n"u.1"|"In 1850"|"In ""eighteen"""',
        'u.1|In 1850|In "eighteen"',
    ):
        assert [u.text for u in read(save(folder, metadata__csv=listing))] == ['In "eighteen"']


@pytest.mark.parametrize("listing", ["t.csv", "cuts.jsonl"])
def test_files_from_a_folder_above_are_shown_and_warned_of(run, folder, capsys, listing):
    save(folder / "test", t__csv="a.wav,HI")
    cut = Recording.from_file("a.wav").to_cut()
    cut.supervisions = [SupervisionSegment("s", "a", 0, 3, text="HI")]
    CutSet([cut]).to_file("test/cuts.jsonl")
    read(path := folder / "test" / listing)
    assert f"are taken from {folder}," in capsys.readouterr().err
    assert f"are taken from {folder}," in faults(run, f"corpora.x.train={path}")["base folder"]


def test_kaldi_channels_and_segments_just_past_the_audio(folder):
    segments = "u0 r 0 1 0\nu1 r 2 3.5 1\nu2 r 2 3.6 1\nu3 r 3.1 3.4\n"
    save(folder, wav__scp="r st.wav", text="u0 x\nu1 x\nu2 x\nu3 x\n", segments=segments)
    left, trimmed, too_late, outside = read(folder)
    np.testing.assert_array_equal(left.samples(), SIDES[:16000, 0])
    np.testing.assert_array_equal(trimmed.samples(), SIDES[32000:, 1])
    with pytest.raises(UserError, match=r"ends 0\.60 s before"):
        too_late.samples()
    with pytest.raises(UserError, match="before the cut starts"):
        outside.samples()


def test_kaldi_counts_what_it_lists_without_a_transcript(folder):
    save(folder, wav__scp="r st.wav\nq a.wav", text="u0 x", segments="u0 r 0 1\nu1 r 1 2")
    [index] = open_corpus(folder).indexes
    assert index.dropped == {"no transcript": 1, "a recording with no segments": 1}
    assert index.left_out() == []


def test_kaldi_sides_name_the_file_and_its_channel(folder):
    sides = "c-A call A\nc-B call B\nd-B other B\n"
    scp = "c-A st.wav\nc-B st.wav\nd-B a.wav\n"
    rows = read(save(folder, wav__scp=scp, text="c-A x\nc-B x\nd-B x", reco2file_and_channel=sides))
    assert [(u.cut.recording_id, u.cut.channel) for u in rows] == [
        ("call", 0),
        ("call", 1),
        ("other", 1),
    ]
    np.testing.assert_array_equal(np.stack([u.samples() for u in rows], 1), SIDES[:, [0, 1, 0]])


def test_reco2dur_spares_the_pipes_whatever_their_formats(run, folder):
    soundfile.write("low.wav", chirp(2, 8000), 8000, "FLOAT")
    names = ("a", "low", "st")
    save(
        folder,
        wav__scp="".join(f"{n} echo {n} >> {folder}/ran; cat {n}.wav |\n" for n in names),
        text="a x\nlow x\nst x\n",
        reco2dur="a 3\nlow 2.0\nst 3\n",
        reco2file_and_channel="st call B\n",
    )
    _, low, stereo = read(folder, config=COMMANDS)
    assert (folder / "ran").read_text() == "a\n"
    np.testing.assert_array_equal(low.audio()[0], chirp(2, 8000))
    np.testing.assert_array_equal(stereo.samples(), SIDES[:, 1])
    run("import", folder, "out/cuts.jsonl", "--allow-commands")
    assert [cut.sampling_rate for cut in CutSet.from_file("out/cuts.jsonl")] == [16000, 8000, 16000]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[noise] yes <unk> no <PERIOD>", "yes no"),
        ("[vocalized-noise][laughter] {BREATH} ok<COMMA> <i>so</i>", "ok so"),
        ("++NOISE++ !SIL C++ or C++ !SILLY ++UM++", "C++ or C++ !SILLY"),
        ("well [cough], no", "well , no"),
        ("你好[noise]世界", "你好 世界"),
        ("th[e]- a < b > c [1] [he said so]", "th[e]- a < b > c [1] [he said so]"),
    ],
)
def test_only_tags_are_stripped(text, expected):
    assert strip_tags(text) == expected


def lhotse_cuts(folder, text, name="s"):
    cut = Recording.from_file(folder / "a.wav").to_cut()
    supervision = SupervisionSegment(name, "a", 0, 3, text=text)
    CutSet([fastcopy(cut, supervisions=[supervision])]).to_file(folder / "cuts.jsonl")
    return folder / "cuts.jsonl"


def test_tags_go_in_every_layout_and_switch_no_fillers_on(folder):
    text = "[noise] ER <COMMA> UM <unk>"
    nemo = json.dumps({"audio_filepath": "a.wav", "text": text})
    save(folder, wav__scp="a a.wav", text=f"a {text}", t__csv=f"a.wav,{text}", m__json=nemo)
    for path in (folder, folder / "t.csv", folder / "m.json", lhotse_cuts(folder, text)):
        corpus = open_corpus(path)
        assert list(corpus.texts()) == [read(path)[0].text] == ["ER UM"]
        assert corpus.indexes[0].tags == {"[noise]": 1, "<COMMA>": 1, "<unk>": 1}
        assert not corpus.unscored_words


def test_icefalls_gigaspeech_has_the_scorers_fillers(folder):
    corpus = open_corpus(lhotse_cuts(folder, "NO TAGS", "YOU1000000000_S0000042_sp0.9"))
    expected = "UH UHH UM EH MM HM AH HUH HA ER OOF HEE ACH EEE EW"
    assert corpus.unscored_words == set(expected.split())


def test_check_counts_tags_and_digits(run, folder):
    save(folder, train__csv="a.wav,ROOM 3 [noise]", test__csv="st.wav,[noise] 39 3 39 [noise]")
    found = faults(run, "corpora.x.train=train.csv", "corpora.x.test=test.csv")
    assert found["tags"] == "2 tags were taken out of x's test set: [noise] (2)."
    assert found["digits"].startswith(
        "3 words of x's test set have digits: 39 (2), 3 (1). Head x cannot spell 2 of them."
    )


def read_sidecars(source):
    for path in sorted(Path(source.path).glob("*.wav")):
        yield readers.Clip(str(path), path.stem, path, f"[noise] {path.stem}")
    yield readers.Dropped("lost", "gone", "TWO WORDS")


PLUG_IN = SimpleNamespace(
    LAYOUT="named files",
    OPTIONS=(),
    recognizes=lambda path: (path / "a.wav").exists(),
    files=lambda source: Path(source.path).glob("*.wav"),
    read=read_sidecars,
)


@pytest.mark.parametrize("by_entry_point", [False, True])
def test_a_plug_in_reader_is_asked_first(folder, monkeypatch, by_entry_point):
    monkeypatch.setattr(readers, "_PLUG_INS", Registry("mctrain.readers", readers._check_reader))
    save(folder, wav__scp="a a.wav", text="a KALDI")
    if by_entry_point:
        point = f"[mctrain.readers]\nnamed = {__name__}:PLUG_IN"
        save(folder / "site/x-1.dist-info", METADATA="Name: x", entry_points__txt=point)
        monkeypatch.setattr(sys, "path", [str(folder / "site"), *sys.path])
    else:
        readers.register_reader(PLUG_IN)
    assert [utterance.text for utterance in read(folder)] == ["a", "st"]
    assert open_corpus(folder).indexes[0].left_out() == [("lost", "gone", "TWO WORDS")]
    with pytest.raises(UserError, match="lacks OPTIONS, recognizes, files"):
        readers.register_reader(SimpleNamespace(LAYOUT="half", read=read_sidecars))
