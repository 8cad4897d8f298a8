import gzip
import json
import shutil

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer


def open_corpus(*paths, config=None, **options):
    return Corpus.open("x", [Source(str(p), **options) for p in paths], config or DataConfig())


def read(*paths, **options):
    corpus = open_corpus(*paths, **options)
    return corpus.utterances(corpus.rows)


def listing(utterances):
    return [(u.cut.id, u.text, u.cut.duration) for u in utterances]


@pytest.fixture
def manifest(speech, tmp_path):
    shutil.copytree(speech["digits"].parent, tmp_path / "audio")
    return tmp_path / "audio/cuts.jsonl"


@pytest.fixture
def cuts(manifest):
    return CutSet.from_file(manifest).with_recording_path_prefix(manifest.parent).to_eager()


@pytest.fixture
def call(tmp_path):
    """Twenty seconds in stereo, and a supervision on each channel and on both."""
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, (320_000, 2)).astype(np.float32)
    soundfile.write(tmp_path / "call.wav", samples, 16000, "FLOAT")
    supervisions = [
        SupervisionSegment("left", "call", 1, 2, 0, "ONE <COMMA> TWO"),
        SupervisionSegment("right", "call", 2, 2, 1, "THREE"),
        SupervisionSegment("both", "call", 10, 1, [0, 1], "FOUR"),
        SupervisionSegment("none", "call", 15, 1, 0, "<MUSIC>"),
    ]
    expected = [samples[16000:48000, 0], samples[32000:64000, 1], samples[160000:176000].mean(1)]
    recordings = RecordingSet.from_recordings([Recording.from_file(tmp_path / "call.wav")])
    return recordings, SupervisionSet.from_segments(supervisions), expected


@pytest.mark.parametrize("form", ["cuts", "recordings", "supervisions", "both", "folder"])
def test_each_supervision_is_one_example_on_its_own_channel(call, tmp_path, form):
    recordings, supervisions, expected = call
    paths = {kind: tmp_path / f"x_{kind}_dev.jsonl.gz" for kind in ("recordings", "supervisions")}
    recordings.to_file(paths["recordings"])
    supervisions.to_file(paths["supervisions"])
    if form == "cuts":
        whole = recordings[0].to_cut()
        pair = [whole, lhotse.fastcopy(whole, id="full", supervisions=list(supervisions))]
        CutSet.from_cuts(pair).to_file(paths.setdefault("cuts", tmp_path / "cuts.jsonl"))
    chosen = {"both": list(paths.values()), "folder": [tmp_path]}.get(form) or [paths[form]]
    utterances = read(*chosen)
    assert listing(utterances) == [
        ("left", "ONE TWO", 2),
        ("right", "THREE", 2),
        ("both", "FOUR", 1),
    ]
    for utterance, samples in zip(utterances, expected, strict=True):
        np.testing.assert_allclose(utterance.load(Frontend("waveform")), samples, atol=1e-6)
    assert not open_corpus(*chosen).unscored_words
    empty_cuts = {"no supervision": 1} if form == "cuts" else {}
    assert open_corpus(*chosen).dropped == {"tagged as no speech": 1, **empty_cuts}


def test_a_manifest_reads_the_same_however_it_was_saved(manifest):
    clean, lines = listing(read(manifest)), manifest.read_bytes().splitlines()
    forms = {
        "windows.jsonl": b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines),
        "packed.JSONL.GZ": gzip.compress(b"\n".join(lines)),
        "array.json": json.dumps([json.loads(line) for line in lines], indent=2).encode(),
    }
    for name, content in forms.items():
        manifest.with_name(name).write_bytes(content)
        assert listing(read(manifest.with_name(name))) == clean


@pytest.mark.parametrize(
    "line",
    [b"{", b"[1]", b'{"id": "a"}', b'{"id": "a", "type": "MonoCut", "duration": -1}', b"\xff"],
)
def test_a_bad_line_is_named(manifest, line):
    manifest.write_bytes(manifest.read_bytes() + b"\n" + line)
    with pytest.raises(UserError, match=r"cuts\.jsonl, line 26"):
        read(manifest)


def test_a_truncated_archive_is_named(manifest):
    packed = manifest.with_suffix(".jsonl.gz")
    packed.write_bytes(gzip.compress(manifest.read_bytes())[:-20])
    with pytest.raises(UserError, match="not a whole gzip"):
        read(packed)


def test_the_index_is_kept_until_its_source_changes(manifest):
    first = open_corpus(manifest)
    assert open_corpus(manifest).indexes[0].folder == first.indexes[0].folder
    manifest.write_text(manifest.read_text().replace("ONE", "UNO"))
    assert list(open_corpus(manifest).texts()) == [t.replace("ONE", "UNO") for t in first.texts()]


def test_token_counts_follow_the_rules_and_the_tokenizer(manifest):
    corpus = open_corpus(manifest)
    texts = [text.strip() for text in corpus.texts()]
    letters, pieces = (train_tokenizer(texts, TokenizerConfig(k)) for k in ("characters", "bpe"))
    tokens, unknowns, repeats = corpus.token_counts(TextRules(), letters)
    assert repeats.tolist() == [text.count("EE") for text in texts]
    assert (tokens.tolist(), unknowns.sum()) == ([len(text) + 1 for text in texts], 0)
    assert corpus.token_counts(TextRules(), pieces)[0].sum() < tokens.sum()
    assert corpus.token_counts(TextRules(case="lower"), letters)[1].all()


def test_stored_features_are_used_without_audio(cuts, manifest, tmp_path):
    stored = cuts.subset(first=3).compute_and_store_features(lhotse.Fbank(), tmp_path / "fbank")
    stored.drop_recordings().to_file(tmp_path / "stored.jsonl.gz")
    for utterance, original in zip(
        read(tmp_path / "stored.jsonl.gz"), read(manifest), strict=False
    ):
        torch.testing.assert_close(
            utterance.load(Frontend()), original.load(Frontend()), atol=0.04, rtol=0
        )
    with pytest.raises(UserError, match="no features that the model takes"):
        utterance.load(Frontend(mel_bins=40))


def test_cuts_that_lhotse_transformed_load(cuts, tmp_path):
    changed = [cuts[0].perturb_speed(1.1), cuts[1].pad(duration=6), cuts[2].resample(8000)]
    CutSet.from_cuts(changed).to_file(tmp_path / "changed.jsonl")
    for utterance, cut in zip(read(tmp_path / "changed.jsonl"), changed, strict=True):
        seconds = cut.supervisions[0].duration
        assert len(utterance.load(Frontend())) == pytest.approx(100 * seconds, abs=1)


def test_shar_reads_out_of_order(cuts, manifest, tmp_path):
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=10)
    rows, waveform = np.array([23, 0, 11]), Frontend("waveform")
    sharded, plain = (open_corpus(path).utterances(rows) for path in (tmp_path / "shar", manifest))
    assert listing(sharded) == listing(plain)
    for found, expected in zip(sharded, plain, strict=True):
        torch.testing.assert_close(found.load(waveform), expected.load(waveform))


def test_a_muxed_manifest_is_routed_by_origin(cuts, tmp_path):
    for number, cut in enumerate(cuts):
        cut.origin = "libri" if number % 3 else "giga"
    cuts.to_file(tmp_path / "muxed.jsonl")
    assert [u.cut.id for u in read(tmp_path / "muxed.jsonl", origin="giga")] == list(cuts.ids)[::3]
    with pytest.raises(UserError, match="origin ted"):
        read(tmp_path / "muxed.jsonl", origin="ted")


@pytest.mark.parametrize("spelling", ["command", "\\u0063ommand"])
def test_commands_run_only_when_allowed(manifest, spelling):
    cut = json.loads(manifest.read_text().splitlines()[0])
    source, proof = cut["recording"]["sources"][0], manifest.with_name("ran")
    source.update(type="KIND", source=f"touch {proof}; cat {manifest.with_name(source['source'])}")
    manifest.write_text(json.dumps(cut).replace("KIND", spelling))
    with pytest.raises(UserError, match="allow_commands"):
        read(manifest)
    assert not proof.exists()
    read(manifest, config=DataConfig(allow_commands=True))[0].load(Frontend())
    assert proof.exists()


def test_missing_audio_is_named(manifest):
    utterances = read(manifest)
    for path in manifest.parent.glob("*.wav"):
        path.unlink()
    with pytest.raises(UserError, match=r"digits-train-0003\.wav"):
        utterances[3].load(Frontend())
    with pytest.raises(UserError, match="names files that do not exist"):
        read(manifest)


def test_supervisions_that_run_outside_their_cuts(call, tmp_path):
    spans = {"a": (1, 2), "b": (2.8, 2), "c": (8, 2.05), "d": (14, 2)}
    segments = [SupervisionSegment(name, "call", *span, 0, name) for name, span in spans.items()]
    whole = lhotse.fastcopy(call[0][0].to_cut(), supervisions=segments)
    whole.trim_to_supervisions().to_file(tmp_path / "trimmed.jsonl")
    trimmed = open_corpus(tmp_path / "trimmed.jsonl")
    assert (list(trimmed.texts()), trimmed.dropped) == (list("abcd"), {})
    whole.cut_into_windows(5).to_file(tmp_path / "windows.jsonl")
    assert listing(read(tmp_path / "windows.jsonl")) == [
        ("a", "a", 2),
        ("b", "b", 2),
        ("c", "c", 2),
    ]
    assert open_corpus(tmp_path / "windows.jsonl").dropped == {
        "a supervision that runs outside its cut": 1
    }
    [index] = open_corpus(tmp_path / "windows.jsonl").indexes
    assert [(lost.id, lost.text) for lost in index.left_out()] == [("d", "d")]


def test_features_of_another_kind_leave_a_cut_to_its_audio(cuts, manifest, tmp_path):
    stored = cuts.subset(first=2).compute_and_store_features(lhotse.Mfcc(), tmp_path / "mfcc")
    stored.to_file(tmp_path / "mfcc.jsonl")
    assert not open_corpus(tmp_path / "mfcc.jsonl").indexes[0].rows_with_features(Frontend()).any()
    assert torch.equal(*(read(p)[0].load(Frontend()) for p in (tmp_path / "mfcc.jsonl", manifest)))
