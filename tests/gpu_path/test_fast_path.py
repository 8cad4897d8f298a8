"""Whole runs through the fast path, with its graphs emulated on the CPU."""

import pytest
import torch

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
        "trainer.accumulate_grad_batches=2",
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
def test_half_precision_passes_the_check_and_trains(run, tiny, tapes, tmp_path, precision):
    command = ["train", *tiny, *SIZES, f"trainer.precision={precision}", "step.fast_path=true"]
    assert "Fast path" in run(*command, "trainer.max_steps=3", f"run_dir={tmp_path}").err
    assert all(values.isfinite().all() for values in weights(tmp_path).values())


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
