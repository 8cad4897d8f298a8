"""Each file gives its true samples, or the true reason why not."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, SupervisionSegment, fastcopy

from mctrain.data.soundfiles import AudioFault, list_audio, mono_blocks, open_audio, read_span
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.inference.reading import Samples, seconds_of, whole_input
from tests.data.media import chirp, encoded, id3_tag
from tests.data.test_manifests import read

WAVEFORM = Frontend("waveform")


def whole(source):
    with open_audio(source) as audio:
        return np.concatenate(list(mono_blocks(audio))), audio.rate


def written(samples, kind, subtype=None, rate=16000):
    soundfile.write(buffer := io.BytesIO(), samples, rate, subtype, format=kind)
    return buffer.getvalue()


def likeness(samples, expected, most_delay=0):
    """The best correlation. A file that does not record its encoder's delay starts late."""
    expected = expected[: len(expected) - most_delay]
    delay = np.correlate(samples[: 4000 + most_delay], expected[:4000]).argmax()
    return np.corrcoef(samples[delay : delay + len(expected)], expected)[0, 1]


FORMATS = {
    "VBR MP3 from a pipe": (16000, "mp3", "libmp3lame", {"piped": True}),
    "MP3": (16000, "mp3", "libmp3lame", {}),
    "M4A": (16000, "ipod", "aac", {}),
    "ALAC": (16000, "ipod", "alac", {}),
    "AAC": (16000, "adts", "aac", {}),
    "MP4 video": (16000, "mp4", "aac", {"video": True}),
    "MKV video": (16000, "matroska", "flac", {"video": True}),
    "MPEG-TS": (16000, "mpegts", "aac", {}),
    "WebM": (48000, "webm", "libopus", {}),
    "WebM from a pipe": (48000, "webm", "libopus", {"piped": True}),
    "FLAC from a pipe": (16000, "flac", "flac", {"piped": True}),
    "FLAC in Ogg": (16000, "oga", "flac", {}),
    "WAV from a pipe": (16000, "wav", "pcm_s16le", {"piped": True}),
    "AIFF from a pipe": (16000, "aiff", "pcm_s16be", {"piped": True}),
    "AU from a pipe": (16000, "au", "pcm_s16be", {"piped": True}),
    "W64 from a pipe": (16000, "w64", "pcm_s16le", {"piped": True}),
    "CAF from a pipe": (16000, "caf", "pcm_s16le", {"piped": True}),
    "MP3 in WAV": (16000, "wav", "libmp3lame", {}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_all_of_a_file_is_read_and_any_span_of_it_is_found(tmp_path, name):
    rate, container, codec, options = FORMATS[name]
    expected = np.concatenate([chirp(1, rate), np.zeros(rate, np.float32), chirp(5, rate)])
    (path := tmp_path / "a.bin").write_bytes(encoded(expected, rate, container, codec, **options))
    samples, _ = whole(path)
    assert 7 <= len(samples) / rate == seconds_of(path) < 7.15
    assert likeness(samples, expected, 1200) > 0.98
    for start in [0, *np.random.default_rng(0).uniform(2, 6, 4).round(2)]:
        span, _ = read_span(path, start, 0.9, [0], rate, len(samples) / rate)
        first, slack = round(start * rate), rate // 1000 * ("WebM" in name or "MKV" in name)
        shifts = range(max(first - slack, 0), first + slack + 1)  # Matroska's clock has 1 ms steps
        assert min(np.std(span - samples[n : n + len(span)]) for n in shifts) < 0.01


def test_an_mp3_with_cover_art_is_listed_at_its_true_length(tmp_path):
    bare = encoded(chirp(3), 16000, "mp3", "libmp3lame", piped=True, id3v2_version="0")
    (tmp_path / "a.mp3").write_bytes(id3_tag(60_000) + bare + b"TAG" + bytes(125))
    (tmp_path / "t.csv").write_text("a.mp3,HI")
    [utterance] = read(tmp_path / "t.csv")
    assert utterance.cut.duration == pytest.approx(3.05, abs=0.06)
    assert likeness(utterance.samples(), chirp(3), 1200) > 0.98


@pytest.mark.parametrize(
    ("container", "codec", "rates", "between"),
    [
        ("mp3", "libmp3lame", (16000, 16000), b""),
        ("mp3", "libmp3lame", (16000, 16000), id3_tag(20_000)),
        ("mp3", "libmp3lame", (16000, 44100), b""),
        ("ogg", "libopus", (16000, 16000), b""),
        ("oga", "flac", (16000, 44100), b""),
        ("adts", "aac", (16000, 32000), b""),
    ],
    ids=["mp3", "cover art", "two rates", "opus", "ogg at two rates", "aac"],
)
def test_joined_files_are_read_to_the_end(container, codec, rates, between):
    parts = (encoded(chirp(3, rate), rate, container, codec, fflags="+bitexact") for rate in rates)
    samples, rate = whole(content := between.join(parts))
    assert rate == 16000
    assert 5.95 < len(samples) / rate < 6.35
    assert likeness(samples[-52000:], chirp(3)[:47000], 5000) > 0.95
    span, _ = read_span(content, 5, 0.5, [0], rate, len(samples) / rate)
    assert np.corrcoef(span, samples[80000:88000])[0, 1] > 0.95


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AIFF", "CAF"])
@pytest.mark.parametrize("seconds", [1, 20])
def test_files_whose_format_cannot_be_joined_say_so(tmp_path, kind, seconds):
    (path := tmp_path / "a").write_bytes(2 * written(chirp(seconds), kind))
    with pytest.raises(AudioFault, match=f"several {kind} files joined"):
        whole(path)


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("asf", "mp2")])
def test_joined_mp4_and_wma_say_so_and_one_alone_reads(container, codec):
    content = encoded(chirp(2), 16000, container, codec)
    assert len(whole(content)[0]) == pytest.approx(32000, abs=2000)
    with pytest.raises(AudioFault, match="files joined"):
        whole(2 * content)


def test_a_pause_without_packets_keeps_its_length():
    samples, _ = whole(encoded(chirp(2), 16000, "matroska", "flac", pause=2.5))
    assert len(samples) == pytest.approx(4.5 * 16000, abs=20)
    assert not samples[20000:55000].any()


@pytest.mark.parametrize("stated", [0, 8000])
def test_a_wav_is_read_past_a_size_that_its_recorder_never_updated(stated):
    content = bytearray(written(chirp(2), "WAV"))
    content[4:8], content[40:44] = (36 + stated).to_bytes(4, "little"), stated.to_bytes(4, "little")
    np.testing.assert_allclose(whole(bytes(content))[0], chirp(2), atol=1e-4)


def test_chunks_after_a_wavs_data_are_not_samples():
    content = written(chirp(1), "WAV") + b"id3 " + (9000).to_bytes(4, "little") + bytes(9000)
    assert len(whole(content)[0]) == 16000


def halved(content):
    return content[: len(content) // 2]


TRUNCATED = {
    **{
        kind: lambda kind=kind: halved(written(chirp(6), kind))
        for kind in ("WAV", "RF64", "W64", "AIFF", "CAF", "AU", "NIST", "FLAC", "OGG", "MP3")
    },
    "Ogg, between pages": lambda: written(chirp(6), "OGG", "OPUS").rpartition(b"OggS")[0],
    "M4A": lambda: halved(encoded(chirp(6), 16000, "ipod", "aac")),
    "WMA": lambda: halved(encoded(chirp(6), 16000, "asf", "mp2")),
    "WebM": lambda: halved(encoded(chirp(6), 16000, "webm", "libopus")),
}


@pytest.mark.parametrize("name", TRUNCATED)
def test_a_truncated_file_is_named_as_such(tmp_path, name):
    (path := tmp_path / "a.wav").write_bytes(TRUNCATED[name]())
    (tmp_path / "t.csv").write_text("a.wav,HI")
    for load in (lambda: whole_input(path, WAVEFORM), read(tmp_path / "t.csv")[0].samples):
        with pytest.raises(UserError, match=r"a\.wav.*cut short"):
            load()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"one, two\n" * 100, "unknown format"),
        (written(32768 * chirp(1), "WAV", "FLOAT"), "divide them by 32768"),
        (written(np.nan * chirp(1), "WAV", "FLOAT"), "NaN"),
    ],
    ids=["empty", "text", "16-bit scale", "NaN"],
)
def test_what_is_not_audio_gives_the_cause(content, cause):
    with pytest.raises(AudioFault, match=cause):
        whole(content)


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", chirp(1), 16000)
    with pytest.raises(AudioFault, match="not readable audio"):
        whole(b"ffconcat version 1.0\nfile a.wav\n")


@pytest.mark.parametrize(("second", "mean"), [(-1, 1), (-0.5, 0.75), (1, 1), (0, 0.5)])
def test_channels_never_cancel(second, mean):
    content = written(np.stack([chirp(1), second * chirp(1)], 1), "WAV", "FLOAT")
    for samples, _ in (whole(content), read_span(content, 0, 1, [0, 1], 16000, 1)):
        np.testing.assert_allclose(samples, mean * chirp(1), atol=1e-6)


def manifest_of(path, listed_seconds, change=lambda cut: cut):
    recording = Recording.from_dict(
        {
            "id": "r",
            "sources": [{"type": "file", "channels": [0], "source": str(path)}],
            "sampling_rate": 16000,
            "num_samples": round(16000 * listed_seconds),
            "duration": listed_seconds,
        }
    )
    supervision = SupervisionSegment("s", "r", 0, listed_seconds, text="HI")
    cut = fastcopy(recording.to_cut(), supervisions=[supervision])
    CutSet([change(cut)]).to_file(path.with_name("cuts.jsonl"))
    return path.with_name("cuts.jsonl")


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("ipod", "alac")])
@pytest.mark.parametrize("seconds", [3, 1])
def test_audio_that_is_longer_than_listed_is_a_fault(run, tmp_path, container, codec, seconds):
    (path := tmp_path / "a").write_bytes(encoded(chirp(5), 16000, container, codec))

    def shortened(cut):
        cut.duration = cut.supervisions[0].duration = seconds
        return cut

    manifest, message = manifest_of(path, 3, shortened), "is 5.00 s long, but is listed as 3.00 s"
    printed = run("check", f"corpora.x.train={manifest}", "encoder=tiny", "--json", status=1)
    assert message in json.loads(printed.out)["faults"][0]["message"]
    if seconds == 3:
        with pytest.raises(UserError, match=message):
            read(manifest)[0].samples()


def test_cuts_that_lhotse_transforms_are_read_the_same_way(tmp_path):
    (path := tmp_path / "a.m4a").write_bytes(encoded(chirp(2), 16000, "ipod", "alac"))
    [utterance] = read(manifest_of(path, 2, lambda cut: cut.perturb_volume(0.5)))
    np.testing.assert_allclose(utterance.samples(), chirp(2) / 2, atol=1e-4)


def test_ffmpeg_is_not_loaded_for_a_wav(tmp_path):
    soundfile.write(tmp_path / "a.wav", chirp(1), 16000)
    code = (
        "import sys, pathlib; from mctrain.data.soundfiles import open_audio\n"
        "with open_audio(pathlib.Path(sys.argv[1])): assert 'av' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.wav"], check=True)


def test_a_folder_is_listed_whole_through_links_and_without_loops(tmp_path):
    (folder := tmp_path / "in/sub").mkdir(parents=True), (tmp_path / "away").mkdir()
    folder = folder.parent
    for name in ("a.M4A", "sub/b.aiff", "notes.txt", "._a.wav", "data.xyz", "../away/c.webm"):
        (folder / name).write_text("x")
    (folder / "no suffix").write_bytes(written(chirp(1), "WAV"))
    os.mkfifo(folder / "pipe")
    for link, target in {"link": "../away", "sub/loop": "..", "0": "sub", "gone.wav": "x"}.items():
        (folder / link).symlink_to(target)
    audio, others = ([str(p.relative_to(folder)) for p in paths] for paths in list_audio(folder))
    assert audio == ["a.M4A", "gone.wav", "link/c.webm", "no suffix", "sub/b.aiff"]
    assert others == ["._a.wav", "0", "data.xyz", "notes.txt", "pipe", "sub/loop"]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x / 32768,
        lambda x: x.astype(np.int32) << 16,
        lambda x: (x / 32768).tolist(),
        lambda x: torch.tensor(x[None] / 32768, requires_grad=True),
        lambda x: np.stack([x, x], 1),
        lambda x: np.stack([x, -x]),
    ],
)
def test_an_array_gives_what_its_file_gives(tmp_path, form):
    soundfile.write(path := tmp_path / "a.wav", x := (32768 * chirp(1, 8000)).astype("i2"), 8000)
    samples = Samples.of(form(x), np.int64(8000))
    assert seconds_of(samples) == 1
    assert torch.equal(whole_input(samples, Frontend()), whole_input(path, Frontend()))


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (chirp(1), None, "sample_rate"),
        (chirp(1), 16, "sample_rate"),
        (chirp(1), float("nan"), "sample_rate"),
        (np.zeros((100, 80)), 16000, r"shape \(100, 80\)"),
        (np.float32(0), 16000, "shape"),
        ([1, 2, 3], 16000, "holds int64"),
        (np.array([5, -300], np.int32), 16000, "only 16-bit values"),
        (b"RIFF", 16000, "must hold floats"),
        ([[0.1], [0.1, 0.2]], 16000, "different lengths"),
        (32768 * chirp(1), 16000, "divide them by 32768"),
        ([0.0, np.inf], 16000, "NaN or infinite"),
    ],
)
def test_an_array_that_could_be_misread_is_refused(samples, rate, cause):
    with pytest.raises(UserError, match=cause):
        Samples.of(samples, rate)
