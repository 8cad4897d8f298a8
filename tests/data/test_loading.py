"""Training batches: where features are computed, and each corpus's augmentation."""

import gc
import os
from dataclasses import replace
from multiprocessing import active_children
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import soundfile
import torch

from mctrain.config.compose import load_config
from mctrain.data.batch import Position, Request
from mctrain.data.corpus import Corpus
from mctrain.data.packing import Packer
from mctrain.errors import UserError
from mctrain.models.objective import Rows
from mctrain.models.timing import Timing
from mctrain.training import datamodule
from mctrain.training.callbacks.data_wait import DataWaitNotice
from mctrain.training.datamodule import MixDataModule

CPU = torch.device("cpu")
PLAIN = "augment={speeds:[1],min_gain:0,max_gain:0,frequency_masks:0,time_mask_share:0}"


def hiss(path, seconds, rate, seed=0):
    samples = np.random.default_rng(seed).normal(0, 0.05, round(seconds * rate))
    soundfile.write(path, samples, rate)
    return path


def data_module(settings, **arguments):
    data = MixDataModule(load_config(settings))
    data.trainer = pl.Trainer(barebones=True, accelerator="cpu", **arguments)
    data.trainer.state.fn = "fit"
    data.prepare_data()
    data.setup("fit")
    return data


def batches(data):
    return [batch.to(CPU) for batch in data.train_dataloader()]


def by_cut(data):
    return {
        key: batch.row_inputs(row)
        for batch in batches(data)
        for row, key in enumerate(zip(batch.origins, batch.ids, strict=True))
    }


@pytest.fixture
def effects(tmp_path):
    echo = np.zeros((3000, 2))
    echo[[100, 1700], 0], echo[2500, 1] = (0.5, 0.4), 0.9
    soundfile.write(tmp_path / "room.wav", echo, 16000)
    noise = hiss(tmp_path / "noise.wav", 1.5, 8000)
    return [f"noise.source={noise}", f"reverb.source={tmp_path}/room.wav"]


@pytest.mark.parametrize("extra", ["data.workers=1", "batch.size_rules=2", "mix.sampler=mux"])
def test_the_device_gives_the_workers_batches_packed_or_not(tiny, effects, extra):
    settings = [*tiny, *effects, "augment.narrow_band_probability=0.2", "mix.epoch_hours=0.01"]
    expected = batches(data_module([*settings, extra, "data.workers=0"]))
    data = data_module([*settings, extra, "features.on_device=true"])
    packer = Packer(data.prepared.planner.packed_frames, 4, lambda lengths: lengths // 4)
    for pending, theirs in zip(data.train_dataloader(), expected, strict=True):
        assert pending.inputs.is_meta
        ours, packed = pending.to(CPU), packer(pending).to(CPU)
        assert (ours.ids, ours.inputs.shape) == (theirs.ids, theirs.inputs.shape)
        assert torch.equal(ours.input_lengths, theirs.input_lengths)
        for row in range(len(ours.ids)):
            assert (ours.row_inputs(row) - theirs.row_inputs(row))[2:-2].abs().mean() < 0.005
            assert torch.equal(packed.row_inputs(row), ours.row_inputs(row))
        assert (ours.loudness - theirs.loudness).abs().mean() < 0.001
        assert torch.equal(packed.inputs, packer(ours).inputs)
        assert packed.inputs.count_nonzero() == ours.inputs.count_nonzero()


def test_only_workers_parse_cuts(tiny, monkeypatch):
    data, parsed, utterances = data_module([*tiny, "data.workers=1"]), [], Corpus.utterances
    monkeypatch.setattr(Corpus, "utterances", lambda *a: parsed.append(a) or utterances(*a))
    assert sum(len(batch.ids) for batch in batches(data)) == 48
    assert not parsed


def test_teardown_ends_the_workers_though_their_batches_are_still_held(tiny):
    data = data_module([*tiny, "corpora.digits.hold_out=0.2", "data.workers=1"])
    before = set(active_children())
    held = [iter(data.train_dataloader()), iter(data.val_dataloader())]
    next(held[0])
    assert len(set(active_children()) - before) == 2
    data.teardown("fit")
    assert set(active_children()) <= before


def test_a_worker_leaves_the_garbage_of_the_training_process_alone(tiny, tmp_path, monkeypatch):
    """On a GPU it may hold pinned memory, whose release calls CUDA, which a fork must not."""

    class Garbage:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    monkeypatch.setattr(datamodule, "ignore_stop_signals", lambda worker: gc.collect())
    data = data_module([*tiny, "data.workers=1"])
    garbage = Garbage()
    garbage.cycle = garbage
    gc.collect()  # which makes it old, so that no collection here takes it before the fork
    del garbage
    next(iter(data.train_dataloader()))
    data.teardown("fit")
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == [str(os.getpid())]


def test_a_room_adds_its_first_channels_echo_and_moves_nothing(tmp_path, effects):
    burst = np.zeros(16000)
    burst[3200:4000] = np.random.default_rng(0).normal(0, 0.1, 800)
    soundfile.write(tmp_path / "burst.wav", burst, 16000)
    (tmp_path / "t.csv").write_text("audio,text\nburst.wav,A\n")
    settings = [f"corpora.x.train={tmp_path}/t.csv", PLAIN, effects[1], "reverb.probability=1"]
    [features] = by_cut(data_module(settings)).values()
    loud = np.flatnonzero(features.mean(dim=1) > -12).tolist()
    assert loud == [*range(19, 26), *range(29, 36)]


def test_an_unreadable_room_is_counted_and_its_cut_is_kept(tiny, effects, tmp_path):
    soundfile.write(tmp_path / "room.wav", np.zeros(1000), 16000)
    loaded = batches(data_module([*tiny, effects[1], "reverb.probability=1"]))
    assert [cut.corpus for batch in loaded for cut in batch.skipped] == ["reverb.source"] * 48
    assert sum(len(batch.ids) for batch in loaded) == 48


def test_optional_noise_may_be_missing_and_other_noise_may_not(tiny, tmp_path, capsys):
    settings = [*tiny, f"noise.source={tmp_path}/musan"]
    assert data_module([*settings, "noise.optional=true"]).dataset.noise is None
    assert "musan: not found" in capsys.readouterr().err
    with pytest.raises(UserError, match="musan"):
        data_module(settings)


@pytest.mark.parametrize(
    ("cores", "ranks", "slurm", "workers"),
    [(12, 1, None, 10), (96, 8, None, 10), (12, 8, 12, 10), (96, 8, 6, 4), (2, 4, None, 1)],
)
def test_a_gpus_workers_follow_its_share_of_the_cores(
    tiny, monkeypatch, cores, ranks, slurm, workers
):
    monkeypatch.setattr(datamodule, "available_cores", lambda: cores)
    if slurm:
        monkeypatch.setenv("SLURM_NTASKS", str(ranks))
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(slurm))
    data = MixDataModule(load_config(tiny))
    strategy = SimpleNamespace(root_device=torch.device("cuda"))
    data.trainer = SimpleNamespace(strategy=strategy, num_devices=ranks)
    assert data.workers == workers


@pytest.mark.parametrize(
    ("shares", "cached", "remedy"),
    [([0.9, 0.02, 0.02], 0, None), ([0, 0.3, 0.3], 0, "mctrain cache"), ([0, 0.3], 1, "faster")],
)
def test_a_run_that_waits_for_its_data_says_so_once(tiny, capsys, shares, cached, remedy):
    data, notice = data_module(tiny), DataWaitNotice(seconds=0)
    data.cached_shares = {"digits": cached}
    module = SimpleNamespace(data=data, is_between_steps=True, device=torch.device("cuda"))
    trainer = SimpleNamespace(is_global_zero=True, log_every_n_steps=1, global_step=1)
    notice.on_train_start(trainer, module)
    for share in shares:
        trainer.callback_metrics = {"train/data_wait_share": torch.tensor(share)}
        notice.on_train_batch_end(trainer, module)
    said = capsys.readouterr().err
    assert said.count("waits for its data 30%") == said.count("waits") == bool(remedy)
    assert (remedy or "") in said


def test_a_corpus_has_its_own_augmentation_over_the_runs(tiny, effects):
    plain = by_cut(data_module([*tiny, PLAIN]))
    spared = f"corpora.digits.{PLAIN[:-1]},noise:false,reverb:false,narrow_band_probability:0}}"
    run = ["noise.probability=1", "reverb.probability=1", "augment.narrow_band_probability=1"]
    mixed = by_cut(data_module([*tiny, *effects, *run, spared]))
    unchanged = {key for key in plain if torch.equal(plain[key], mixed[key])}
    assert unchanged == {key for key in plain if key[0] == "digits"}
    assert all(f[:, 66:].mean() < -14 for key, f in mixed.items() if key[0] == "commands")
    assert any(len(mixed[key]) != len(plain[key]) for key in plain)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("speds=[1]", "digits.augment.speds. Did you mean speeds"), ("min_gain=20", "augment.min_g")],
)
def test_a_mistake_in_a_corpuss_augmentation_is_named(tiny, setting, message):
    with pytest.raises(UserError, match=message):
        load_config([*tiny, f"corpora.digits.augment.{setting}"])


def test_a_seed_gives_the_augmentation_that_version_0_2_0_gave_it(tmp_path):
    for number in range(3):
        hiss(tmp_path / f"{number}.wav", 1 + number, (16000, 8000, 16000)[number], number)
    (tmp_path / "t.csv").write_text("audio,text\n0.wav,A\n1.wav,B\n2.wav,A B\n")
    noise = [f"noise.source={hiss(tmp_path / 'n.wav', 2.5, 8000, 9)}", "noise.probability=0.7"]
    no_gain = "augment={min_gain:0,max_gain:0}"  # as a run folder of 0.2.0 is read
    data = data_module([f"corpora.x.train={tmp_path}/t.csv", *noise, no_gain])
    [corpus] = data.prepared.corpora
    request = Request(corpus.utterances(corpus.rows), [0.9, 1.1, 1], position=Position(0, 0, 0, 5))
    for leaves_features in (False, True):
        inputs = replace(data.dataset, leaves_features=leaves_features)[request].to(CPU).inputs
        inputs = inputs[:, 2:, :50]
        figures = [*inputs.std(dim=(1, 2)), *inputs.diff(dim=1).abs().mean(dim=(1, 2))]
        assert figures == pytest.approx([2.2095, 2.4143, 2.5108, 0.2444, 0.4591, 0.827], abs=2e-4)


def test_from_a_workers_batch_to_two_heads_timing_priors_nothing_waits(tiny, effects):
    counting = pytest.importorskip("tests.kernels.counting").counting
    data = data_module([*tiny, effects[0], "noise.probability=1", "features.on_device=true"])
    data.packer = Packer(data.prepared.planner.packed_frames, 4, lambda lengths: lengths // 4)
    pending, meta = next(iter(data.train_dataloader())), torch.device("meta")
    timing, frames = Timing(8, 8, 0.04), pending.input_lengths // 4
    encoded = torch.empty(len(frames), int(frames.max()), 8, device=meta)
    pending.to(meta)  # which sends the filters
    with counting() as counts:
        batch = pending.to(meta)
        rows = Rows(encoded, frames, batch.loudness, batch.targets, batch.target_lengths)
        for part in map(rows.select, torch.arange(len(frames)).chunk(2)):
            timing.blank_prior(part.loudness, part.encoded.shape[1])
    assert batch.inputs.shape == (data.packer.length, 80)
    assert not counts.waits
    assert len(counts.launches) <= 66
