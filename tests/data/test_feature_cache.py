"""`mctrain cache`, and training from what it stores."""

import os
import pickle
import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from filelock import FileLock
from lhotse import Recording, SupervisionSegment

from mctrain.config.compose import load_config
from mctrain.data.audio import Utterance
from mctrain.data.feature_cache import fill
from mctrain.data.feature_cache.store import FeatureCache
from mctrain.features.fbank import SILENCE
from mctrain.features.frontend import Frontend
from mctrain.models.checkpoint import read_checkpoint
from mctrain.prepare.setup import Setup
from mctrain.run_files import LAST
from tests.data.test_loading import batches, data_module, hiss

ROWS = [
    f"{'ab'[n % 2]}.wav,WORD {'AB'[n % 2]},{n * 0.73:.2f},{n * 0.73 + 1:.2f}" for n in range(12)
]


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Two recordings, at two rates, whose segments are listed out of order. Each gets a shard."""
    monkeypatch.setattr(fill, "SHARD_SECONDS", 4)
    hiss(tmp_path / "a.wav", 10, 16000)
    hiss(tmp_path / "b.wav", 10, 22050)
    write_table(tmp_path, ROWS[::-1])
    return [f"corpora.x.train={tmp_path}/t.csv", f"data.cache_dir={tmp_path}/cache", "encoder=tiny"]


@pytest.fixture
def reads(monkeypatch):
    """The seconds of each read of audio."""
    seconds, audio = [], Utterance.audio
    monkeypatch.setattr(Utterance, "audio", lambda u: seconds.append(u.cut.duration) or audio(u))
    return seconds


def write_table(folder, rows):
    (folder / "t.csv").write_text("\n".join(["audio,text,start,end", *rows]))


def shards(folder):
    return sorted(folder.glob("cache/features/*/*.codes"))


def cached(settings):
    """Each cut with its codes, or None."""
    config = load_config(settings)
    [corpus] = Setup.prepare(config).corpora
    cache = pickle.loads(pickle.dumps(FeatureCache.open(config.data.cache_dir, Frontend())))
    return [(u, cache and cache.read(u)) for u in corpus.each(corpus.rows)]


def count_cached(settings):
    return sum(codes is not None for _, codes in cached(settings))


@pytest.mark.parametrize("workers", [0, 2])
def test_it_says_its_size_and_stores_each_cuts_own_features(run, settings, tmp_path, workers):
    said = run("cache", *settings, "--workers", workers).err
    assert said.index("0.1 MB") < said.index("Stored")
    assert [path.stat().st_size for path in shards(tmp_path)] == [6 * 100 * 80] * 2
    for utterance, codes in cached(settings):
        np.testing.assert_allclose(codes / 8 + SILENCE, utterance.load(Frontend()), atol=0.0626)
    assert "Nothing to store" in run("cache", *settings).err


def test_shars_cuts_of_one_recording_and_one_length_keep_their_own_audio(run, settings, tmp_path):
    cuts = Recording.from_file(tmp_path / "a.wav").to_cut().cut_into_windows(2).to_eager()
    for cut in cuts:
        cut.supervisions = [SupervisionSegment(cut.id, cut.recording_id, 0, 2, text="A")]
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {"recording": "wav"})
    settings[0] = f"corpora.x.train={tmp_path}/shar"
    run("cache", *settings, "--workers=0")
    for cut, (_, codes) in zip(cuts, cached(settings), strict=True):
        expected = Frontend()(cut.load_audio()[0], 16000)
        np.testing.assert_allclose(codes / 8 + SILENCE, expected, atol=0.0626)


def test_a_recording_is_read_once_and_a_new_text_or_row_costs_only_itself(
    run, settings, tmp_path, reads
):
    run("cache", *settings, "--workers=0")
    assert reads == pytest.approx([8.3, 8.3], abs=1e-4)
    write_table(tmp_path, ["a.wav,NEW,9,9.5", *(row.replace("WORD", "OTHER") for row in ROWS)])
    run("cache", *settings, "--workers=0")
    assert reads[2:] == [0.5]
    assert count_cached(settings) == 13


def test_a_fill_that_was_stopped_goes_on(run, settings, tmp_path, monkeypatch, reads):
    with monkeypatch.context() as patch:
        to_bytes = fill.to_bytes
        patch.setattr(fill, "to_bytes", lambda f: to_bytes(f) if len(reads) < 2 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run("cache", *settings, "--workers=0")
    assert count_cached(settings) == 6
    run("cache", *settings, "--workers=0")
    assert (len(reads), count_cached(settings)) == (3, 12)


def test_a_shard_that_another_machine_is_filling_is_left_to_it_and_awaited(
    run, settings, tmp_path, reads
):
    run("cache", *settings, "--workers=0")
    first = shards(tmp_path)[0]
    theirs = {path: path.read_bytes() for path in (first, first.with_suffix(".table"))}
    for path in first.parent.glob("*.[ct]*"):
        path.unlink()
    has_begun = threading.Event()

    def other_machine():
        with FileLock(first.with_suffix(".lock")):
            has_begun.set()
            while not list(first.parent.glob("*.table")):
                time.sleep(0.01)
            time.sleep(0.1)
            for path, content in theirs.items():
                path.write_bytes(content)

    threading.Thread(target=other_machine, daemon=True).start()
    has_begun.wait()
    run("cache", *settings, "--workers=0")
    assert (len(reads), count_cached(settings)) == (3, 12)


def test_changed_audio_and_damaged_shards_are_never_used_and_clean_removes_them(
    run, settings, tmp_path
):
    run("cache", *settings, "--workers=0")
    (tmp_path / "a.wav").chmod(0o600)
    assert "Removed 0 stale shard" in run("cache", "--clean", settings[1]).err
    assert count_cached(settings) == 12
    hiss(tmp_path / "b.wav", 10, 22050, seed=1)
    assert count_cached(settings) == 6
    assert "Removed 1 stale shard" in run("cache", "--clean", *settings).err
    [shard] = shards(tmp_path)
    assert count_cached(settings) == 6
    os.truncate(shard, 100)
    assert count_cached(settings) == 0
    run("cache", *settings, "--workers=0")
    assert count_cached(settings) == 12
    (tmp_path / "t.csv").unlink()
    assert "0 stale shard(s) of features and 1 index" in run("cache", "--clean", settings[1]).err


def test_bad_cuts_are_named_and_stay_out(run, settings, tmp_path):
    samples, rate = soundfile.read(tmp_path / "a.wav")
    samples[: rate + 100] = 0
    soundfile.write(tmp_path / "a.wav", samples, rate)
    assert "all zeros" in run("cache", *settings, "--workers=0").err
    assert count_cached(settings) == 11


def test_a_full_disk_is_refused_before_any_work(run, settings, monkeypatch, reads):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
    assert "data.cache_dir" in run("cache", *settings, status=2).err
    assert not reads


def test_training_reads_no_audio_and_has_the_same_draws(settings, tmp_path, reads):
    noise = f"noise.source={hiss(tmp_path / 'n.wav', 3, 16000, seed=2)}"
    settings += [noise, "noise.probability=1", "batch.max_seconds=5", "augment.min_gain=-9"]
    from_audio = batches(data_module(settings))
    data = data_module([*settings, "features.cache=fill"])
    assert data.cached_shares == {"x": 1, "noise.source": 1}
    reads.clear()
    from_cache = batches(data)
    assert not reads
    assert len({int(n) for batch in from_cache for n in batch.input_lengths}) == 3
    for ours, theirs in zip(from_cache, from_audio, strict=True):
        assert ours.ids == theirs.ids
        assert torch.equal(ours.input_lengths, theirs.input_lengths)
        is_masked = theirs.inputs.diff(dim=1) == 0
        assert not ours.inputs.diff(dim=1)[is_masked].any()
        assert (ours.inputs - theirs.inputs)[..., :70].mean(dim=(1, 2)).abs().max() < 0.15
    for setting, expected in [("on_device=true", from_cache), ("cache=false", from_audio)]:
        again = batches(data_module([*settings, f"features.{setting}"]))
        assert all(torch.equal(a.inputs, b.inputs) for a, b in zip(again, expected, strict=True))


def test_a_cache_that_is_purged_during_a_run_gives_way_to_the_audio(settings, tmp_path, capsys):
    data = data_module([*settings, "features.cache=fill"])
    shutil.rmtree(tmp_path / "cache/features")
    assert sum(len(batch.ids) for batch in batches(data)) == 12
    assert "gone or damaged" in capsys.readouterr().err


def test_a_run_from_the_cache_resumes_exactly(run, settings, tmp_path):
    settings += ["features={cache:fill,on_device:true}", "encoder.layers=1", "batch.max_seconds=4"]
    settings += ["scheduler=noam", "trainer={accelerator:cpu,precision:32-true}"]
    for name, steps in [("whole", 6), ("parts", 2), ("parts", 6)]:
        said = run("train", *settings, f"run_dir={tmp_path / name}", f"trainer.max_steps={steps}")
        assert ("Caching features" in said.err) == (name == "whole")
        assert "x 100%" in said.err
    whole, parts = (read_checkpoint(tmp_path / name / LAST) for name in ("whole", "parts"))
    torch.testing.assert_close(parts["weights"], whole["weights"], atol=0, rtol=0)
