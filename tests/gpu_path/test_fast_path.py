"""Whole runs through the fast path, with its graphs emulated on the CPU."""

from copy import deepcopy

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import MixedPrecision

import mctrain
from benchmarks import gpu as benchmark
from mctrain.data.packing import Packer
from mctrain.training.fast_path import start
from mctrain.training.module import MultiCorpusModule
from tests.gpu_path.emulation import emulate_graphs
from tests.training.test_run import weights

SIZES = [
    "encoder.layers=3",
    "encoder.half_rate_layers=1",
    "encoder.width=16",
    "optim.warmup_steps=1",
]


@pytest.fixture
def tapes(monkeypatch):
    return emulate_graphs(monkeypatch)


@pytest.mark.parametrize(
    "settings",
    [
        "trainer.accumulate_grad_batches=2 features.on_device=true data.workers=1",
        "mix.batches=per_corpus freeze_encoder=2",
        "freeze_encoder=true",
        "encoder.streaming=true step.activation_checkpointing=true",
        "mix.sampler=mux alignments.every_steps=2",
    ],
)
def test_the_fast_path_ends_on_the_plain_paths_weights(run, tiny, tapes, tmp_path, settings):
    """SGD leaves a wrong gradient as plain as it is, where Adam or Muon would scale it away."""
    command = ["train", *tiny, *SIZES, *settings.split(), "trainer.max_steps=4", "optim.lr=0.1"]
    command += ["optimizer={_target_:torch.optim.SGD,momentum:0.9}"]
    run(*command, "step.fast_path=false", f"run_dir={tmp_path}/plain")
    assert not tapes
    assert "Fast path" in run(*command, "step.fast_path=true", f"run_dir={tmp_path}/fast").err
    assert tapes[0].replays >= 5
    plain, fast = weights(tmp_path / "plain"), weights(tmp_path / "fast")
    torch.testing.assert_close(fast, plain, atol=2e-5, rtol=0)


def test_muons_graph_follows_the_rate_skips_a_bad_step_and_resumes(
    run, tiny, tapes, tmp_path, monkeypatch
):
    def spoil(module):
        if module.global_step == 1:
            module.model.encoder.subsampling.output.weight.grad[0] = torch.inf

    monkeypatch.setattr(MultiCorpusModule, "on_after_backward", spoil)
    command = ["train", *tiny, *SIZES[:3], "encoder.dropout=0.1", "step.fast_path=true"]
    assert "non-finite" in run(*command, "trainer.max_steps=4", f"run_dir={tmp_path}/whole").err
    assert [tape.replays for tape in tapes] == [5, 5, 4]  # the first batch is checked too
    monkeypatch.setattr(start.MuonAdamW, "capture", lambda *_: None)
    for steps in (2, 4):
        run(*command, f"trainer.max_steps={steps}", f"run_dir={tmp_path}/broken")
    torch.testing.assert_close(
        weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_half_precision_passes_the_check_and_trains(tiny, tapes, tmp_path, precision):
    """By a plug-in, since on a CPU Lightning would take bfloat16 for `16-mixed`."""
    config = mctrain.load_config([*tiny, *SIZES, "step.fast_path=true"])
    data = mctrain.MixDataModule(config)
    module = mctrain.MultiCorpusModule.from_config(config, data)
    before = deepcopy(module.model.encoder.state_dict())
    scaler = torch.amp.GradScaler("cpu", init_scale=64) if precision == "16-mixed" else None
    trainer = pl.Trainer(
        accelerator="cpu",
        plugins=[MixedPrecision(precision, "cpu", scaler)],
        max_steps=2,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        default_root_dir=tmp_path,
    )
    trainer.fit(module, datamodule=data)
    assert [tape.replays for tape in tapes] == [3, 3, 2]
    products = (
        result for call, *_, result in tapes[0].calls if call is torch.ops.aten.addmm.default
    )
    assert {result.dtype for result in products} == {torch.float16 if scaler else torch.bfloat16}
    for name, values in module.model.encoder.state_dict().items():
        assert values.isfinite().all()
        assert not values.equal(before[name]), name


def test_the_benchmark_times_steps_on_batches_that_it_loaded_beforehand(
    tiny, tapes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, value in {"LIBRI_GIGA": tiny, "WARM_UP": 1, "STEPS": 1}.items():
        monkeypatch.setattr(benchmark, name, value)
    milliseconds, rate = benchmark.time_steps(["step.fast_path=true", "features.on_device=true"])
    assert 1 < rate * milliseconds / 1000 < 14  # the audio of one batch
    assert tapes[0].replays == 4


@pytest.mark.parametrize("fault", ["capture", "mask", "gradient"])
def test_a_fast_path_that_fails_or_differs_is_named_and_left(
    run, tiny, tapes, tmp_path, monkeypatch, fault
):
    from mctrain.kernels.reference import depthwise

    pack, weight_grad = Packer.__call__, depthwise.depthwise_weight_grad

    def pack_as_one(packer, batch):
        tables = (batch := pack(packer, batch)).packing.tables
        tables[0], tables[1] = 0, tables.shape[1]
        return batch

    def fail(*_):
        raise RuntimeError("operation failed due to a previous error during capture")

    owner, name, broken, message = {
        "capture": (start.GraphRecorder, "capture", fail, "during capture"),
        "mask": (Packer, "__call__", pack_as_one, "differs from the plain one"),
        "gradient": (
            depthwise,
            "depthwise_weight_grad",
            lambda *arguments: weight_grad(*arguments).flip(0),
            "depthwise.weight differs",
        ),
    }[fault]
    monkeypatch.setattr(owner, name, broken)
    command = ["train", *tiny, *SIZES, "trainer.max_steps=2", "encoder.dropout=0.1"]
    printed = run(*command, "step.fast_path=true", f"run_dir={tmp_path}/left").err
    assert "The fast path is off" in printed
    assert message in printed
    run(*command, "step.fast_path=false", f"run_dir={tmp_path}/plain")
    torch.testing.assert_close(
        weights(tmp_path / "left"), weights(tmp_path / "plain"), atol=0, rtol=0
    )


def test_a_short_run_is_not_captured(run, tiny, tapes, tmp_path):
    assert "Fast path" not in run("train", *tiny, "trainer.max_steps=1", f"run_dir={tmp_path}").err
    assert not tapes


def test_asking_for_it_on_a_cpu_is_refused(run, tiny, tmp_path):
    printed = run("train", *tiny, "step.fast_path=true", f"run_dir={tmp_path}", status=2)
    assert "needs a Conformer on a CUDA device" in printed.err
