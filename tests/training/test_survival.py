"""Dirty data: `check` lists it, and training gets through it or stops with the cause."""

import errno
import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import pytorch_lightning as pl
import soundfile
import torch
from pytorch_lightning.plugins import MixedPrecision

import mctrain
from mctrain.data.batch import Request
from mctrain.training import monitor
from mctrain.training.datamodule import MixDataModule
from mctrain.training.module import MultiCorpusModule
from tests.training.test_run import scalars, weights

BAD = {
    "empty": "not readable",
    "truncated": "ends",
    "missing": "does not exist",
    "zeros": "all zeros",
    "nan": "NaN",
}


@pytest.fixture
def dirty(speech, tmp_path):
    """A table of 24 good clips, and one of each kind of bad."""
    folder = shutil.copytree(speech["digits"].parent, tmp_path / "dirty")
    cuts = map(json.loads, (folder / "cuts.jsonl").read_text().splitlines())
    rows = [f"{cut['id']}.wav,{cut['supervisions'][0]['text']}" for cut in cuts]
    (folder / "empty.wav").touch()
    (folder / "truncated.wav").write_bytes((folder / "digits-train-0000.wav").read_bytes()[:9000])
    soundfile.write(folder / "zeros.wav", np.zeros(16000), 16000)
    soundfile.write(folder / "nan.wav", np.full(16000, np.nan), 16000, "FLOAT")
    (folder / "t.csv").write_text(
        "\n".join(["audio,text", *rows, *(f"{name}.wav,ONE" for name in BAD), ""])
    )
    return folder / "t.csv"


def skipped(folder):
    return [json.loads(line) for line in (folder / "skipped.jsonl").read_text().splitlines()]


def test_check_lists_every_fault_in_one_pass(run, tiny, dirty, speech):
    shutil.copy(
        speech["commands"].with_name("commands-train-0000.wav"), dirty.with_name("leak.wav")
    )
    extra = [
        "digits-train-0001.wav,ONE",
        "digits-train-0002.wav,a,b",
        "leak.wav,?",
        f"digits-train-0003.wav,{'ONE ' * 400}",
        "x",
    ]
    dirty.write_text(dirty.read_text() + "\n".join(extra))
    overrides = [
        f"corpora.digits.train={dirty}",
        f"corpora.commands.test={speech['commands']}",
        "corpora.digits.valid=/no/where",
    ]
    report = json.loads(run("check", *tiny, *overrides, "--json", status=1).out)
    found = {(fault["kind"], fault["id"]): fault["message"] for fault in report["faults"]}
    for name, reason in BAD.items():
        assert reason in found["bad audio", name]
    assert found.keys() >= {
        ("duplicate id", "digits-train-0001"),
        ("empty text", "leak"),
        ("too few frames for its text", "digits-train-0003"),
        ("also scored", "leak"),
        ("missing source", None),
        ("too much bad audio", None),
    }
    bad_lines = [fault["message"] for fault in report["faults"] if fault["kind"] == "bad line"]
    assert [message.partition(":")[0] for message in bad_lines] == [
        f"{dirty}, line {n}" for n in (32, 35)
    ]
    assert "no faults. It will train" in run("check", *tiny).out


def test_what_passes_check_trains_with_its_bad_cuts_skipped_and_counted(run, tiny, dirty, tmp_path):
    overrides = [
        *tiny,
        f"corpora.digits.train={dirty}",
        "skips.max_share=0.2",
        "batch.max_seconds=5",
        "trainer.max_epochs=2",
    ]
    assert "5 bad audio. It will train" in run("check", *overrides).out
    assert "digits 10" in run("train", *overrides, f"run_dir={tmp_path}/run").err
    assert {(line["corpus"], line["id"]) for line in skipped(tmp_path / "run")} == {
        ("digits", name) for name in BAD
    }
    assert max(scalars(tmp_path / "run")["skipped/cuts/digits"].values()) == 10


def test_a_run_whose_audio_vanishes_stops_and_keeps_its_checkpoint(
    run, tiny, dirty, tmp_path, monkeypatch
):
    def vanish(module):
        if module.global_step == 3:
            shutil.rmtree(dirty.parent, ignore_errors=True)

    monkeypatch.setattr(MultiCorpusModule, "on_after_backward", vanish)
    overrides = [
        f"corpora.digits.train={dirty}",
        "checkpoints.every_steps=2",
        "trainer.max_steps=1000",
        f"run_dir={tmp_path}/run",
    ]
    printed = run("train", *tiny, *overrides, status=2)
    assert "too much of digits is unreadable" in printed.err
    assert "does not exist" in printed.err.splitlines()[-1]
    assert mctrain.load(tmp_path / "run/checkpoints/last.ckpt").heads == ["digits", "commands"]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_non_finite_step_moves_nothing(run, tiny, tmp_path, monkeypatch, precision):
    def spoil(module):
        if module.global_step == 2:
            next(module.model.parameters()).grad[0] = torch.nan

    monkeypatch.setattr(MultiCorpusModule, "on_after_backward", spoil)
    for steps in (2, 3):
        run(
            "train",
            *tiny,
            f"trainer={{max_steps:{steps},precision:{precision}}}",
            f"run_dir={tmp_path}/{steps}",
        )
    torch.testing.assert_close(weights(tmp_path / "3"), weights(tmp_path / "2"), atol=0, rtol=0)
    [line] = skipped(tmp_path / "3")
    assert (line["step"], bool(line["cuts"])) == (3, True)


@pytest.mark.parametrize("optimizer", ["muon", "adamw +optimizer.foreach=true"])
def test_float16_skips_a_batch_of_only_bad_cuts_and_an_overflow(tiny, tmp_path, optimizer):
    config = mctrain.load_config([*tiny, "batch.max_seconds=3", *f"optimizer={optimizer}".split()])
    data, after_step = MixDataModule(config), []

    class Spoiled(MultiCorpusModule):
        def training_step(self, batch):
            return super().training_step(
                data.dataset[Request([])] if self.global_step == 1 else batch
            )

        def on_after_backward(self):
            if self.global_step == 2:
                next(self.model.parameters()).grad[0] = torch.inf

        def on_train_batch_end(self, *_):
            after_step.append({name: w.clone() for name, w in self.model.state_dict().items()})

    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    trainer = pl.Trainer(
        accelerator="cpu",
        plugins=[MixedPrecision("16-mixed", "cpu", scaler)],
        max_steps=4,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        default_root_dir=tmp_path,
    )
    trainer.fit(Spoiled.from_config(config, data), datamodule=data)
    first, empty, overflowed, good = after_step
    torch.testing.assert_close([empty, overflowed], [first, first], atol=0, rtol=0)
    assert any(not torch.equal(good[name], first[name]) for name in first)
    assert scaler.get_scale() == 4
    assert not (tmp_path / "skipped.jsonl").exists()  # an overflow is no fault


def test_a_run_of_bad_steps_stops_and_keeps_its_last_good_checkpoint(
    run, tiny, tmp_path, monkeypatch
):
    def spoil(module):
        if module.global_step >= 2:
            next(module.model.parameters()).grad[0] = torch.nan

    monkeypatch.setattr(MultiCorpusModule, "on_after_backward", spoil)
    overrides = ["checkpoints.every_steps=1", "skips.spare=3", "batch.max_seconds=3"]
    assert "has diverged" in run("train", *tiny, *overrides, f"run_dir={tmp_path}", status=2).err
    assert [line["step"] for line in skipped(tmp_path)] == [3, 4, 5, 6]
    assert torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 2


def test_the_probe_changes_nothing_and_meets_a_lack_of_memory_first(
    run, tiny, tmp_path, monkeypatch
):
    command = ["train", *tiny, "trainer.max_steps=10", "encoder.dropout=0.1"]
    run(*command, f"run_dir={tmp_path}/probed")
    with monkeypatch.context() as patch:
        patch.setattr("mctrain.training.callbacks.probe.demanding_batches", lambda *_: [])
        run(*command, f"run_dir={tmp_path}/plain")
    torch.testing.assert_close(
        weights(tmp_path / "probed"), weights(tmp_path / "plain"), atol=0, rtol=0
    )
    monkeypatch.setattr(
        MultiCorpusModule, "encode", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    assert "Lower batch.max_seconds" in run(*command, f"run_dir={tmp_path}/large", status=2).err


def test_the_probe_calls_no_other_failure_a_lack_of_memory(run, tiny, tmp_path, monkeypatch):
    command = ["train", *tiny, f"run_dir={tmp_path}"]
    monkeypatch.setattr(MultiCorpusModule, "encode", Mock(side_effect=torch.OutOfMemoryError()))
    assert "does not fit in memory" in run(*command, status=2).err
    illegal = RuntimeError("CUDA error: an illegal memory access was encountered")
    monkeypatch.setattr(MultiCorpusModule, "encode", Mock(side_effect=illegal))
    with pytest.raises(RuntimeError, match="illegal memory access"):
        run(*command)


def test_a_full_disk_leaves_the_last_checkpoint_and_changes_are_explained(
    run, tiny, dirty, tmp_path, monkeypatch
):
    command = ["train", *tiny, f"corpora.digits.train={dirty}", f"run_dir={tmp_path}/run"]
    run(*command, "trainer.max_steps=1")
    save = torch.save

    class Full:
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

        def flush(self):
            pass

    monkeypatch.setattr(torch, "save", lambda content, file: save(content, Full()))
    dirty.write_text(dirty.read_text().replace("nan.wav,ONE\n", ""))
    printed = run(*command, "trainer.max_steps=2", status=2)
    for part in (
        "No space left on device",
        "last.ckpt",
        "max_steps was 1, and is now 2",
        "cuts of digits have changed",
    ):
        assert part in printed.err
    assert torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)["global_step"] == 1


def test_training_exports_its_alignments_and_is_not_changed_by_that(run, tiny, tmp_path):
    command = ["train", *tiny, "trainer.max_steps=4"]
    run(*command, "alignments.every_steps=2", f"run_dir={tmp_path}/on")
    run(*command, f"run_dir={tmp_path}/off")
    torch.testing.assert_close(weights(tmp_path / "on"), weights(tmp_path / "off"), atol=0, rtol=0)
    assert sorted(path.name for path in (tmp_path / "on/alignments").iterdir()) == [
        "step-2.jsonl",
        "step-4.jsonl",
    ]
    for line in map(json.loads, (tmp_path / "on/alignments/step-4.jsonl").read_text().splitlines()):
        assert line["id"].startswith(line["corpus"])
        times = [time for word in line["words"] for time in (word["start"], word["end"])]
        assert times == sorted(times) != []
    assert any(b"alignments/1" in path.read_bytes() for path in (tmp_path / "on").glob("events.*"))


@pytest.mark.parametrize(
    ("wers", "choice"),
    [
        ([9, 5, 7], "last"),
        ([9, 5, 3], "running average"),
        ([2, 5, 3, 2], "step 10"),
        ([2, 5, 7, 6], "last"),
    ],
)
def test_the_final_model_is_whichever_validates_best(
    run, tiny, tmp_path, monkeypatch, wers, choice
):
    wers, validated = iter(wers), []
    figures, start = monitor.validation_figures, MultiCorpusModule.on_validation_start

    def with_next_wer(stage, *arguments):
        return figures(stage, *arguments) | {f"{stage}/wer": next(wers)}

    def note_weights(module):
        validated.append({name: w.clone() for name, w in module.model.state_dict().items()})
        start(module)

    monkeypatch.setattr(monitor, "validation_figures", with_next_wer)
    monkeypatch.setattr(monitor, "validation_words", lambda *_: 1000)
    monkeypatch.setattr(MultiCorpusModule, "on_validation_start", note_weights)
    overrides = [
        "corpora.commands.hold_out=0.1",
        "trainer={max_steps:20,val_check_interval:10}",
        "batch.max_seconds=5",
    ]
    printed = run("train", *tiny, *overrides, f"run_dir={tmp_path}").err
    assert choice in next(line for line in printed.splitlines() if "final model has" in line)
    early, last, average = validated[:3]
    torch.testing.assert_close(average, {name: (early[name] + 8 * last[name]) / 9 for name in last})
    expected = {"last": last, "running average": average, "step 10": early}[choice]
    torch.testing.assert_close(weights(tmp_path), expected, atol=0, rtol=0)


def test_a_run_that_ends_while_another_prepares_is_not_overwritten(
    run, tiny, tmp_path, monkeypatch
):
    command = ["train", *tiny, "trainer.max_steps=1", f"run_dir={tmp_path}"]

    def let_the_other_run(*_):
        monkeypatch.undo()
        run(*command)
        return []

    monkeypatch.setattr("mctrain.training.run.describe_run", let_the_other_run)
    assert "another run used" in run(*command, "seed=5", status=2).err
    assert "seed: 0" in (tmp_path / "config.yaml").read_text()
