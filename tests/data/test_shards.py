"""Layouts in pieces or in containers. Each must give every clip's own samples and text."""

import io
import json
import tarfile

import lhotse
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from mctrain.config.compose import load_config
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source
from mctrain.data.streaming import StreamSampler
from mctrain.errors import UserError
from mctrain.prepare.setup import Setup

SAMPLES = [
    np.random.default_rng(n).integers(-9999, 9999, 9000 + 800 * n, np.int16) for n in range(12)
]
TEXTS = [f"Grüße {'ABCDEFGHIJKL'[n]}" for n in range(12)]
SHARDS = [range(n, n + 3) for n in range(0, 12, 3)]


def encoded(n, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), SAMPLES[n], 16000, format=kind)
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def put_lines(path, records):
    return put(path, "".join(json.dumps(record) + "\n" for record in records))


def put_tar(path, members):
    with tarfile.open(put(path, b""), "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def put_parquet(path, records, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), put(path, b""), 2, **options)
    return path


def open_corpus(path, part=None):
    return Corpus.open("a", [Source(str(path), part)], DataConfig())


def clips(path, part=None):
    corpus, numbers = open_corpus(path, part), []
    for utterance in corpus.each(corpus.rows[::-1]):
        numbers.append(TEXTS.index(utterance.text))
        assert (utterance.samples() * 32768).tolist() == SAMPLES[numbers[-1]].tolist()
        assert utterance.files()
        assert all(file.is_file() for file in utterance.files())
    return sorted(numbers)


def parquet(folder, **options):
    for shard, numbers in enumerate(SHARDS):
        rows = [
            {"path": "/x.wav", "audio": {"bytes": encoded(n), "path": None}, "sentence": TEXTS[n],
             "begin_time": 50.0, "end_time": 50 + len(SAMPLES[n]) / 16000, "votes": [1, 2]}
            for n in numbers
        ]  # fmt: skip
        put_parquet(folder / f"data/train-{shard:05}-of-00004.parquet", rows, **options)
    return folder


def plain_parquet(folder):
    return parquet(folder, compression="none")


def zstd_parquet(folder):
    rows = [{"wav": encoded(n, "WAV"), "text": TEXTS[n]} for n in range(12)]
    return put_parquet(folder / "a.parquet", rows, compression="zstd")


def webdataset(folder):
    for shard, numbers in enumerate(SHARDS):
        members = {f"x/{n}.flac": encoded(n) for n in numbers} | {"x/._0.flac": b"fork"}
        for n in numbers:
            text = json.dumps({"text": TEXTS[n], "speaker": 1}) if n % 3 == 0 else TEXTS[n] + "\r\n"
            members[f"x/{n}.{('json', 'txt', 'transcript.txt')[n % 3]}"] = text.encode()
        put_tar(folder / f"shard-{shard:03}.tar", members)
    return folder


def braces(folder):
    return webdataset(folder) / "shard-{000..003}.tar"


def wenet_shards(folder):
    webdataset(folder / "shards")
    return put(folder / "data.list", "".join(f"shards/shard-00{n}.tar\n" for n in range(4)))


def nemo_tarred(folder):
    for shard, numbers in enumerate(SHARDS):
        put_tar(folder / f"audio_{shard}.tar", {f"_d_{n}.wav": encoded(n, "WAV") for n in numbers})
        lines = [
            {"audio_filepath": f"_d_{n}.wav", "text": TEXTS[n], "shard_id": shard} for n in numbers
        ]
        put_lines(folder / f"sharded_manifests/manifest_{shard}.json", lines)
    pieces = sorted(folder.glob("sharded_manifests/*"))
    put(folder / "tarred_audio_manifest.json", "".join(piece.read_text() for piece in pieces))
    return folder


def nemo_sharded(folder):
    return nemo_tarred(folder) / "sharded_manifests/manifest__OP_0..3_CL_.json"


def loose(folder):
    return [put(folder / f"s{n % 2}/{n}.flac", encoded(n)).relative_to(folder) for n in range(12)]


def sidecars(folder):
    for n, path in enumerate(loose(folder)):
        put(folder / path.with_suffix((".txt", ".lab", ".TXT")[n % 3]), f"\ufeff{TEXTS[n]}\r\n")
    put(folder / "README.txt", "About it")
    return folder


def records(folder, audio, text):
    return [{audio: str(path), text: TEXTS[n]} for n, path in enumerate(loose(folder))]


def json_lines(folder):
    return put_lines(folder / "a.jsonl", records(folder, "audio", "text"))


def wenet(folder):
    return put_lines(
        folder / "data.list", [{"key": r["wav"], **r} for r in records(folder, "wav", "txt")]
    )


def audiofolder_csv(folder):
    rows = "".join(f"{path},{TEXTS[n]}\n" for n, path in enumerate(loose(folder / "train")))
    return put(folder / "train/metadata.csv", "file_name,transcription\n" + rows).parents[1]


def audiofolder_jsonl(folder):
    return put_lines(folder / "metadata.jsonl", records(folder, "file_name", "sentence")).parent


def audiofolder_parquet(folder):
    return put_parquet(folder / "metadata.parquet", records(folder, "file_name", "text")).parent


def cuts(folder):
    for n, path in enumerate(loose(folder)):
        cut = lhotse.Recording.from_file(folder / path).to_cut()
        cut.supervisions = [
            lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=TEXTS[n])
        ]
        yield cut


def icefall(folder):
    every = list(cuts(folder))
    (pieces := folder / "fbank/gigaspeech_XL_split").mkdir(parents=True)
    for shard, numbers in enumerate(SHARDS):
        for name in ("XL", "XL_raw"):
            piece = lhotse.CutSet([every[n] for n in numbers])
            piece.to_file(pieces / f"gigaspeech_cuts_{name}.{shard:08}.jsonl.gz")
    return pieces


def icefall_glob(folder):
    return icefall(folder) / "gigaspeech_cuts_XL*.jsonl.gz"


def shar(folder):
    (folder / "shar").mkdir()
    lhotse.CutSet(list(cuts(folder))).to_shar(folder / "shar", {"recording": "flac"}, shard_size=3)
    for path in list((folder / "shar").iterdir()):
        put(path.with_name(path.name + ".idx"), bytes(16))
    return folder / "shar"


SHARDED = [parquet, plain_parquet, webdataset, wenet_shards, nemo_tarred, shar]
OTHERS = [
    *(zstd_parquet, braces, nemo_sharded, sidecars, json_lines, wenet, icefall, icefall_glob),
    *(audiofolder_csv, audiofolder_jsonl, audiofolder_parquet),
]


@pytest.mark.parametrize("layout", SHARDED + OTHERS)
def test_each_clip_is_read_where_it_lies(layout, tmp_path):
    source = layout(tmp_path)
    before = set(tmp_path.rglob("*"))
    assert clips(source) == list(range(12))
    assert (set(tmp_path.rglob("*")), open_corpus(source).dropped) == (before, {})


@pytest.mark.parametrize("layout", SHARDED)
@pytest.mark.parametrize("sampler", ["mux", "zip"])
def test_each_rank_streams_its_own_shards_and_its_sampler_reads_none(layout, sampler, tmp_path):
    settings = [f"corpora.a.train={layout(tmp_path)}", f"mix.sampler={sampler}", "encoder=tiny"]
    setup = Setup.prepare(load_config([*settings, "batch.max_seconds=3"]))
    for path in [*tmp_path.rglob("*.tar"), *tmp_path.rglob("*.parquet")]:
        path.unlink()
    ranks = [list(StreamSampler(setup.corpora, setup.planner, rank, 2).epoch(0)) for rank in (0, 1)]
    first, second = ([TEXTS.index(u.text) for r in rank for u in r.utterances] for rank in ranks)
    assert (len(ranks[0]), sorted(first + second)) == (len(ranks[1]), list(range(12)))
    assert len({n // 3 for n in first} & {n // 3 for n in second}) <= 1


@pytest.mark.parametrize("layout", [braces, icefall_glob])
def test_a_pattern_can_be_typed(layout, tmp_path, run):
    report = json.loads(run("plan", f"corpora.a.train={layout(tmp_path)}", "--json").out)
    assert report["corpora"]["a"]["cuts"] == 12


def test_icefalls_pieces_are_found_from_the_folder_above(tmp_path):
    pieces = icefall(tmp_path)
    lhotse.CutSet(list(cuts(tmp_path))[:1]).to_file(pieces.parent / "gigaspeech_cuts_DEV.jsonl.gz")
    assert (clips(pieces.parent, "XL"), clips(pieces.parent, "DEV")) == (list(range(12)), [0])


@pytest.mark.parametrize("layout", [parquet, sidecars, audiofolder_csv])
def test_splits_are_never_mixed_unasked(layout, tmp_path):
    layout(tmp_path / "train" if layout is sidecars else tmp_path)
    put(tmp_path / "test/0.flac", encoded(0))
    if layout is parquet:
        put_parquet(
            tmp_path / "data/test-00000-of-00001.parquet", [{"audio": encoded(0), "text": TEXTS[0]}]
        )
    elif layout is sidecars:
        put(tmp_path / "test/0.txt", TEXTS[0])
    else:
        put(tmp_path / "test/metadata.csv", f"file_name,text\n0.flac,{TEXTS[0]}")
    with pytest.raises(UserError, match="has the parts test, train"):
        clips(tmp_path)
    assert (clips(tmp_path, "train"), clips(tmp_path, "test")) == (list(range(12)), [0])


@pytest.mark.parametrize(
    ("layout", "name", "size", "message"),
    [
        (parquet, "data/train-00001-of-00004.parquet", 5000, "not a whole Parquet"),
        (webdataset, "shard-001.tar", 5000, "shard-001.tar is not a whole"),
        (nemo_tarred, "audio_2.tar", 512 + 28160, "audio_2.tar is not a whole"),
        (braces, "shard-002.tar", None, "shard-002.tar does not exist"),
        (nemo_tarred, "audio_2.tar", None, "of shard 2"),
    ],
)
def test_a_shard_that_is_cut_short_or_missing_is_named(layout, name, size, message, tmp_path):
    source = layout(tmp_path)
    content = (tmp_path / name).read_bytes()
    put(tmp_path / name, content[:size]) if size else (tmp_path / name).unlink()
    with pytest.raises(UserError, match=message):
        clips(source)


def test_what_lacks_its_other_half_is_counted_and_bad_audio_is_named(tmp_path):
    members = {"a.wav": encoded(0), "b.txt": b"B", "c.wav": b"junk" * 50, "c.txt": b"C"}
    members["b.2.wav"] = encoded(1)
    corpus = open_corpus(put_tar(tmp_path / "a.tar", members))
    assert corpus.dropped == {"no transcript": 2, "a transcript with no audio": 1}
    with pytest.raises(UserError, match=r"a\.tar, c\.wav.*not readable audio"):
        next(corpus.each(corpus.rows)).samples()
