"""What a run asks of a GPU, counted on meta tensors under the real Trainer and callbacks."""

import math
import sys
from collections import Counter
from itertools import cycle, pairwise

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode

import mctrain
from mctrain.data.batch import Batch
from mctrain.data.dataset import BatchDataset
from mctrain.features.audio_rows import AudioRow
from mctrain.features.augment import Masks
from mctrain.features.effects import NoiseDraw
from mctrain.features.pending import PendingFeatures
from mctrain.models.conformer_masks import AttentionMask
from mctrain.training.callbacks import Checkpoints, FinalModel, ProgressDisplay
from mctrain.training.fast_path import graphed_encoder, start
from mctrain.training.lightning_internals import set_progress
from tests.kernels.counting import counting

TENSORS_A_LAUNCH = 30  # the fewest that one kernel of a foreach or fused operator takes
CASTS_A_LINEAR = 6  # under autocast: its input, weight and bias, there and back


class MetaAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class ListOperators(TorchDispatchMode):
    """An operator on a long list of tensors is several launches."""

    def __init__(self, launches):
        super().__init__()
        self.launches = launches

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if args and isinstance(args[0], list) and args[0] and torch.is_tensor(first := args[0][0]):
            more = math.ceil(len(args[0]) / TENSORS_A_LAUNCH) - 1
            self.launches += [f"{operator.overloadpacket.__name__} again"] * more * first.is_meta
        return operator(*args, **(kwargs or {}))


class Counted(Exception):
    pass


def full_batch(dataset, request):
    """As one of libri_giga's: 48 cuts of up to 12.5 s, from both corpora, as audio with noise."""
    lengths, tokens = 1250 - torch.arange(48) % 25, 30 + torch.arange(48) % 20
    rows, silence = [], np.zeros(1250 * 176, np.float32)
    for frames, speed in zip(lengths.tolist(), cycle([0.9, 1.0, 1.1])):
        samples = silence[: frames * round(160 * speed)]
        noise = NoiseDraw(samples, 15.0) if frames % 2 else None
        rows.append(AudioRow(samples, 16000, frames, noise=noise, speed=speed))
    masks = [Masks([slice(9)], [slice(20)])] * 48
    origins, names = ("digits",) * 10 + ("commands",) * 38, ("",) * 48
    inputs, loudness, targets = (
        torch.empty(48, 1250, 80, device="meta"),
        torch.empty(48, 1250, device="meta"),
        torch.full((48, 49), 3),
    )
    return Batch(
        inputs,
        lengths,
        loudness,
        targets,
        tokens,
        origins,
        names,
        names,
        (12.5,) * 48,
        request.position,
        pending=PendingFeatures.of(rows, lengths.numpy(), masks, 1250, dataset.frontend),
    )


@pytest.fixture
def steps(tiny, tmp_path, monkeypatch):
    """The launches and the waits of steps 9 and 10, of which the second updates the average."""
    settings = [*tiny[:2], "encoder=large", "batch.max_seconds=600", "step.fast_path=true"]
    config = mctrain.load_config([*settings, "mix.epoch_hours=3", f"run_dir={tmp_path}"])
    data = mctrain.MixDataModule(config)
    module = mctrain.MultiCorpusModule.from_config(config, data)
    marks = []

    class Recorder(start.GraphRecorder):
        def __init__(self, device):
            pass

        supports, warm_up = staticmethod(lambda device: True), lambda *_: None

        def capture(self, work):
            return (lambda: counts.launches.append("replay")), work()

    class Mark(pl.Callback):
        def on_train_batch_start(self, *_):
            marks.append((len(counts.launches), len(counts.waits)))
            if len(marks) == 4:
                raise Counted

        def on_fit_start(self, trainer, module):
            set_progress(trainer, 0, 7, 7)

    def unchecked(model, padded, packed, dtype, is_compiled):
        return graphed_encoder.GraphedEncoder(model, packed.to(model.device), dtype, False)

    for user in (graphed_encoder, start):
        monkeypatch.setattr(user, "GraphRecorder", Recorder)
    monkeypatch.setattr(start, "_checked_encoder", unchecked)
    monkeypatch.setattr(BatchDataset, "__getitem__", full_batch)
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None
    )
    monkeypatch.setattr("torch.nn.utils.clip_grad._has_foreach_support", lambda *_: True)
    monkeypatch.setattr(pl.Trainer, "_teardown", lambda *_: None)  # meta weights cannot come back
    trainer = pl.Trainer(
        strategy=SingleDeviceStrategy("meta", MetaAccelerator()),
        callbacks=[Mark(), ProgressDisplay(), FinalModel(tmp_path), Checkpoints(tmp_path)],
        max_steps=1000,
        limit_val_batches=0,
        max_time={"hours": 1},
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with counting() as counts, ListOperators(counts.launches):
        for layer in module.model.heads.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.register_forward_hook(
                    lambda *_: counts.launches.extend(["cast"] * CASTS_A_LINEAR)
                )
        with pytest.raises(Counted):
            trainer.fit(module, datamodule=data)
    return [
        (counts.launches[first[0] : last[0]], counts.waits[first[1] : last[1]])
        for first, last in pairwise(marks[1:])
    ]


def test_a_step_of_two_heads_never_waits_and_launches_little_beside_three_graphs(steps):
    for launches, waits in steps:
        assert not waits
        assert launches.count("replay") == 3
    usual = Counter(steps[0][0])
    assert usual.total() <= 400, usual


@pytest.mark.parametrize("width", [72, 128])
def test_the_plain_path_keeps_cudnn_out_and_gives_fused_attention_what_it_needs(
    untrained, monkeypatch, width
):
    """Otherwise a GPU plans for each shape, or multiplies in float32."""
    calls, attend = [], torch.nn.functional.scaled_dot_product_attention

    def check(query, key, value, mask, **options):
        backends = torch.backends.cudnn.enabled, torch.backends.cuda.cudnn_sdp_enabled()
        calls.append((query.shape[-1] % 8, mask.stride(-1), value.stride(-1), *backends))
        return attend(query, key, value, mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", check)
    model = mctrain.load(untrained(f"encoder.width={width}"), "meta").network
    with counting() as counts:
        model(torch.zeros(2, 203, 80, device="meta"), torch.tensor([203, 77]))
    assert calls == [(0, 1, 1, False, False)] * 3
    assert not counts.waits
    assert torch.backends.cudnn.enabled


def test_padding_the_heads_changes_no_value():
    class OnDevice(torch.Tensor):
        is_cpu = False

    parts, valid = torch.randn(3, 2, 2, 9, 36), torch.arange(9) < torch.tensor([[9], [4]])
    mask = AttentionMask(valid, valid[:, None, None], None)
    padded = mask.attend(parts[0].as_subclass(OnDevice), *parts[1:])
    torch.testing.assert_close(padded.as_subclass(torch.Tensor), mask.attend(*parts))
