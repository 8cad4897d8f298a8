"""The layouts that list clips, as their makers publish them and as people save them."""

import csv
import json

import numpy as np
import pytest
import soundfile
import soxr
import torch
from lhotse import CutSet, load_kaldi_data_dir

from mctrain.data.noise import Noise, NoiseConfig
from mctrain.data.soundfiles import mono_blocks, open_audio
from mctrain.data.source import DataConfig
from mctrain.errors import UserError
from mctrain.features.audio_rows import AudioRow
from mctrain.features.frontend import Frontend
from tests.data.test_manifests import open_corpus, read

TEXTS = ['Say "yes", then; stop', "Grüße\taus Köln"]


def sweep(seconds=2, rate=16000):
    times = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 100 * times) * times)).astype(np.float32)


def write(path, seconds=2, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sweep(seconds, rate), rate, **options)
    return path


def listing(*paths, **options):
    return [
        (u.cut.id, u.text, round(len(u.samples()) / u.sample_rate, 2))
        for u in read(*paths, **options)
    ]


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [
        ("a.wav", 44100, {}),
        ("a.flac", 8000, {}),
        ("a.mp3", 48000, {}),
        ("a.ogg", 22050, {}),
        ("a.opus", 48000, {"format": "OGG", "subtype": "OPUS"}),
        ("a.sph", 16000, {"format": "NIST"}),
        ("b.sph", 8000, {"format": "NIST", "subtype": "ULAW"}),
    ],
)
def test_a_segment_of_each_format_is_found_by_seeking(tmp_path, name, rate, options):
    write(tmp_path / name, 12, rate, **options)
    (tmp_path / "t.csv").write_text(f"audio,text,Start (s),duration\n{name},HI,9,1.5\n")
    found = read(tmp_path / "t.csv")[0].load(Frontend("waveform")).numpy()
    assert np.corrcoef(found, sweep(12)[144000:168000])[0, 1] > 0.995
    (tmp_path / name).write_bytes((content := (tmp_path / name).read_bytes())[: len(content) // 2])
    (tmp_path / "t.csv").write_text(f"{name},HI")
    with pytest.raises(UserError, match=name):
        read(tmp_path / "t.csv")[0].samples()


def test_a_long_mp3_reads_in_blocks_as_it_does_whole(tmp_path):
    with open_audio(path := write(tmp_path / "a.mp3", 62, 8000)) as audio:
        blocks = list(mono_blocks(audio))
    assert len(blocks) == 2
    np.testing.assert_allclose(np.concatenate(blocks), soundfile.read(path)[0], atol=1e-4)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("above", ["", "\ufeff", "My recordings, 2020\r\n\r\n", "sep=;\r\n"])
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, separator, above, monkeypatch):
    write(tmp_path / "audio/one/x.wav", 1), write(tmp_path / "audio/two/x.wav")
    (tmp_path / "lists").mkdir()
    texts = [text.replace("\t", " ") for text in TEXTS]
    with (tmp_path / "lists/t.csv").open("w", newline="") as file:
        file.write(above)
        rows = [
            ["Transcript", " File Name", "Notes"],
            [texts[0], "audio/one/x.wav", ""],
            ["", "", ""],
            [texts[1], r"audio\two\x.wav"],
        ]
        csv.writer(file, delimiter=separator).writerows(rows)
    monkeypatch.chdir("/")
    assert listing(tmp_path / "lists/t.csv") == [
        ("audio/one/x", texts[0], 1),
        ("audio/two/x", texts[1], 2),
    ]


def test_a_table_from_a_script_needs_no_header_or_quoting(tmp_path):
    write(tmp_path / "a.wav")
    (tmp_path / "t.tsv").write_text('a.wav\t"Well, he said\na.wav\tthat is all"\n')
    assert [text for _, text, _ in listing(tmp_path / "t.tsv")] == [
        '"Well, he said',
        'that is all"',
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"audio,text\na.wav,one, two\n", "line 2: it has more than 2 cells"),
        (b'audio,text\na.wav,"one\na.wav,two"\n', "a quote is not closed"),
        (b"audio,text\n\na.wav\n", "line 3: expected"),
        (b"audio,text,start,end\na.wav,x,soon,\n", "line 2: start and end"),
        (b"audio,text,start,end\na.wav,x,2,1\n", "line 2: it cannot start"),
        (b"audio,text,sentence\na.wav,x,y\n", "text and sentence"),
        (b"audio,text,start,end\na.wav,x,nan,\n", "line 2: it cannot start"),
        (b"audio,text,start\na.wav,x,1\n", "end or duration"),
        (b"audio,text\na\0.wav,x\n", "line 2: its path holds a NUL"),
        (b"name,words\n", "needs a header"),
        ("audio,text\na.wav,Grüße".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, content, message):
    write(tmp_path / "a.wav")
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "t.csv")


def test_kaldi_folders_read_as_lhotse_reads_them(tmp_path, monkeypatch):
    write(tmp_path / "wav/r.wav", 5)
    (folder := tmp_path / "data/train").mkdir(parents=True)
    (folder / "wav.scp").write_text("r wav/r.wav\r\n")
    (folder / "text").write_text("r ALL OF IT\n")
    assert listing(folder) == [("r", "ALL OF IT", 5)]
    (folder / "text").write_text("u1 ONE\nu2\tTWO TOO\n")
    (folder / "segments").write_text("u1 r 0.5 1.5\nu2 r 3 -1\n")
    (folder / "utt2spk").write_text("u1 ann\nu2 bob\n")
    ours = [
        (u.cut.id, u.text, u.cut.start, u.cut.duration, u.cut.supervisions[0].speaker)
        for u in read(folder)
    ]
    monkeypatch.chdir(tmp_path)
    assert ours == [
        (s.id, s.text, s.start, s.duration, s.speaker)
        for s in load_kaldi_data_dir(folder, 16000)[1]
    ]


def test_kaldi_pipes_run_only_when_allowed(tmp_path):
    write(tmp_path / "wav/r.wav")
    (folder := tmp_path / "data").mkdir()
    (folder / "wav.scp").write_text(f"r touch {tmp_path}/ran; cat wav/r.wav |\n")
    (folder / "text").write_text("r HI\n")
    with pytest.raises(UserError, match="allow-commands"):
        read(folder)
    assert not (tmp_path / "ran").exists()
    assert listing(folder, config=DataConfig(allow_commands=True)) == [("r", "HI", 2)]


def test_nemo(tmp_path):
    write(tmp_path / "a.wav")
    lines = [{"duration": 2.04}, {"offset": 0.5, "duration": "1"}]
    (tmp_path / "m.json").write_text(
        "\n".join(json.dumps({"audio_filepath": "a.wav", "text": "HI"} | n) for n in lines)
    )
    assert listing(tmp_path / "m.json") == [("a", "HI", 2), ("a-00000500", "HI", 1)]


def test_common_voice(tmp_path):
    write(tmp_path / "clips/cv_1.mp3", rate=32000)
    (tmp_path / "dev.tsv").write_text(
        'client_id\tpath\tsentence_id\tsentence\tage\nc\tcv_1.mp3\t9\t"Hi," she said.\t\n'
    )
    assert (
        listing(tmp_path, part="dev")
        == listing(tmp_path / "dev.tsv")
        == [("cv_1", '"Hi," she said.', 2)]
    )


def test_ljspeech(tmp_path):
    write(tmp_path / "wavs/LJ1.wav", rate=22050)
    (tmp_path / "metadata.csv").write_text('LJ1|"In 1850|"In eighteen fifty|\n|||\n')
    assert listing(tmp_path) == [("LJ1", '"In eighteen fifty', 2)]


def test_tedlium(tmp_path):
    write(tmp_path / "legacy/dev/sph/T.sph", 5, format="NIST")
    (tmp_path / "legacy/dev/stm").mkdir()
    (tmp_path / "legacy/dev/stm/T.stm").write_text(
        ";; a comment\nT 1 gap 0 1 <o,,unknown> ignore_time_segment_in_scoring\n"
        "T 1 S 1.00 2.50 <o,f0,male> <unk> it 's {NOISE} the(2) end <sil> (T-1.00-2.50-F0_M-S1)\n"
    )
    assert listing(tmp_path, part="dev") == [("T-0000100-0000250", "it's the end", 1.5)]


def test_one_tolerance_holds_for_short_audio_and_a_wrong_rate_is_named(tmp_path):
    path = write(tmp_path / "a.wav")
    (tmp_path / "t.csv").write_text("audio,text\na.wav,HI\n")
    [utterance] = read(tmp_path / "t.csv")
    write(path, 2 - 0.063)
    assert len(utterance.load(Frontend())) == 200
    write(path, 1.8)
    with pytest.raises(UserError, match=r"a\.wav ends 0\.20 s before"):
        utterance.load(Frontend())
    write(path, 4, 8000)
    with pytest.raises(UserError, match="is at 8000 Hz"):
        utterance.load(Frontend())
    assert listing(tmp_path / "t.csv") == [("a", "HI", 4)]


def test_a_placeholder_length_gives_the_true_one_and_a_truncated_file_is_named(tmp_path):
    whole = write(tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(whole[:40] + (2**31 - 1).to_bytes(4, "little") + whole[44:])
    (tmp_path / "b.wav").write_bytes(whole[:30000])
    (tmp_path / "t.csv").write_text("audio,text\na.wav,HI\nb.wav,HI\nc.wav,HI\n")
    piped, truncated, missing = read(tmp_path / "t.csv")
    assert len(piped.samples()) == 32000
    for utterance, message in [
        (truncated, r"b\.wav ends"),
        (missing, r"line 4\): .*c\.wav does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            utterance.samples()


@pytest.mark.parametrize("features", [[], ["--features"]])
def test_import_writes_cuts_that_lhotse_and_we_read(run, tmp_path, features):
    write(tmp_path / "a.wav", rate=8000)
    soundfile.write(tmp_path / "b.wav", np.stack([sweep(), 0 * sweep()], axis=1), 16000)
    (tmp_path / "t.csv").write_text(
        "audio,text,start,end\na.wav,ONE,0.5,2\nb.wav,TWO,\ngone.wav,THREE,\n"
    )
    out = tmp_path / "elsewhere/cuts.jsonl.gz"
    assert (
        "gone.wav"
        in run("import", tmp_path / "t.csv", out, "--origin", "mine", *features, status=1).err
    )
    for cut, ours, original in zip(
        CutSet.from_file(out), read(out, origin="mine"), read(tmp_path / "t.csv")[:2], strict=True
    ):
        assert (cut.origin, cut.has_features, cut.supervisions[0].text) == (
            "mine",
            bool(features),
            original.text,
        )
        np.testing.assert_allclose(cut.load_audio().mean(axis=0), original.samples())
        np.testing.assert_allclose(ours.samples(), original.samples())
        torch.testing.assert_close(
            ours.load(Frontend()), original.load(Frontend()), atol=0.04, rtol=0
        )
    assert open_corpus(out).indexes[0].rows_with_features(Frontend()).all() == bool(features)


@pytest.mark.parametrize("form", ["folder", "cuts", "table"])
def test_noise_from_any_source_is_added_at_the_ratio_asked_for(tmp_path, form):
    hiss = np.random.default_rng(0).normal(0, 0.1, 4000)
    (tmp_path / "musan/noise").mkdir(parents=True)
    soundfile.write(tmp_path / "musan/noise/n.wav", soxr.resample(hiss, 16000, 8000), 8000)
    (tmp_path / "t.csv").write_text("audio,text\nmusan/noise/n.wav,\n")
    CutSet([read(tmp_path / "t.csv")[0].cut.drop_supervisions()]).to_file(tmp_path / "cuts.jsonl")
    source = tmp_path / {"folder": "musan", "cuts": "cuts.jsonl", "table": "t.csv"}[form]
    noise, rng = (
        Noise.open(NoiseConfig(str(source), 0.5, 12, 12), DataConfig()),
        np.random.default_rng(0),
    )
    speech = sweep().astype(np.float32)
    draws = (noise.draw_samples(len(speech), 16000, rng) for _ in range(60))
    mixes = (AudioRow(speech, 16000, 0, noise=draw).augmented(16000) for draw in draws)
    ratios = [np.var(mix - speech) / np.var(speech) for mix in mixes]
    assert 20 < np.count_nonzero(ratios) < 40
    assert [10 * np.log10(r) for r in ratios if r] == pytest.approx(
        [-12] * np.count_nonzero(ratios), abs=0.1
    )


def test_the_three_corpus_recipe_trains_on_folders_of_its_layouts(run, tmp_path):
    libri = ["train-clean-100", "train-clean-360", "train-other-500", "dev-other", "test-other"]
    for part in [*libri, "test-clean"]:
        write(tmp_path / f"LibriSpeech/{part}/1/2/1-2-0.flac").with_name(
            "1-2.trans.txt"
        ).write_text("1-2-0 READ")
    for part in ("train", "dev", "test"):
        write(tmp_path / f"TEDLIUM_release-3/legacy/{part}/sph/T.sph", format="NIST")
        (stm := tmp_path / f"TEDLIUM_release-3/legacy/{part}/stm").mkdir()
        (stm / "T.stm").write_text("T 1 S 0 1 <o> talk")
    for path in ("GigaSpeech/audio/a.wav", "musan/noise/n.wav", "musan/music/m.wav"):
        write(tmp_path / path)
    segment = {
        "sid": "s",
        "begin_time": 0,
        "end_time": 1,
        "text_tn": "CAST",
        "subsets": ["{XL}", "{DEV}", "{TEST}"],
    }
    listed = {"audios": [{"aid": "a", "path": "audio/a.wav", "segments": [segment]}]}
    (tmp_path / "GigaSpeech/GigaSpeech.json").write_text(json.dumps(listed))
    small = [
        "encoder=tiny",
        "trainer={max_steps:1,devices:1}",
        f"data_root={tmp_path}",
        f"run_dir={tmp_path}/run",
    ]
    run("train", "+recipe=libri_giga_tedlium", *small)
    assert list(json.loads((tmp_path / "run/results.json").read_text())["corpora"]) == [
        "libri.clean",
        "libri.other",
        "giga",
        "tedlium",
    ]


def test_a_missing_file_is_never_stood_in_for_by_its_namesake_above(tmp_path):
    for number in range(3):
        write(tmp_path / f"wav/{number}.wav" if number < 2 else tmp_path / "other.wav", 1)
        write(tmp_path / f"test/wav/{number + 1}.wav")
    (tmp_path / "test/t.csv").write_text("".join(f"wav/{n}.wav,HI\n" for n in range(4)))
    missing, *others = read(tmp_path / "test/t.csv")
    assert [utterance.cut.duration for utterance in others] == [2, 2, 2]
    with pytest.raises(UserError, match="does not exist"):
        missing.samples()


def test_a_pipe_that_failed_says_why_and_works_once_it_is_mended(tmp_path):
    (tmp_path / "wav.scp").write_text(f"r cat {tmp_path}/later.wav |\n")
    (tmp_path / "text").write_text("r HI\n")
    with pytest.raises(UserError, match="status 1: cat"):
        listing(tmp_path, config=DataConfig(allow_commands=True))
    write(tmp_path / "later.wav")
    assert listing(tmp_path, config=DataConfig(allow_commands=True)) == [("r", "HI", 2)]
