import json
import signal

import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mctrain
from mctrain.training.module import MultiCorpusModule


def weights(folder):
    return torch.load(folder / "model.ckpt", weights_only=True)["weights"]


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_a_run_logs_each_corpus_and_keeps_its_best_checkpoints(run, tiny, speech, tmp_path):
    run(
        "train",
        *tiny,
        f"run_dir={tmp_path}",
        f"corpora.digits.valid={speech['digits']}",
        "corpora.commands.hold_out=0.25",
        "validation.max_utterances=3",
        "checkpoints.keep_best=2",
        "trainer={max_steps:7,val_check_interval:2,log_every_n_steps:100}",
    )
    logged = scalars(tmp_path)
    for corpus in speech:
        assert (
            list(logged[f"valid/wer/{corpus}"])
            == list(logged[f"valid/loss/{corpus}"])
            == [2, 4, 6, 7]
        )
        assert logged[f"train/loss/{corpus}"][7] > 0
    assert logged["mix/share/digits"][7] + logged["mix/share/commands"][7] == pytest.approx(1)
    assert 0 < logged["mix/padding"][7] < 0.3
    best = sorted(logged["valid/wer"].items(), key=lambda item: (item[1], -item[0]))[:2]
    names = {f"best-wer{wer:.2f}-step{step}.ckpt" for step, wer in best}
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"last.ckpt", *names}
    for path in (tmp_path / "checkpoints").iterdir():
        assert mctrain.load(path).heads == ["digits", "commands"]
    results = json.loads((tmp_path / "results.json").read_text())["corpora"]
    assert {name: result["utterances"] for name, result in results.items()} == {
        "digits": 24,
        "commands": 6,
    }


@pytest.mark.parametrize(
    "extra",
    ["trainer.accumulate_grad_batches=1", "trainer.accumulate_grad_batches=2 data.workers=1"],
)
def test_a_resumed_run_ends_as_an_unbroken_one(run, tiny, tmp_path, monkeypatch, extra):
    command = ["train", *tiny, *extra.split(), "encoder.dropout=0.1", "optim.warmup_steps=2"]
    command += ["trainer.max_epochs=3", "checkpoints.every_steps=2", "corpora.digits.hold_out=0.1"]
    command += ["trainer.val_check_interval=6"]
    run(*command, f"run_dir={tmp_path}/whole")
    for stop in (3, 7):
        with monkeypatch.context() as patch:

            def crash(module, *_, stop=stop):
                if module.global_step == stop:
                    raise OSError("the power went")

            patch.setattr(MultiCorpusModule, "on_after_backward", crash)
            run(*command, f"run_dir={tmp_path}/broken", status=2)
    for _ in range(2):  # the second finds nothing left to do
        assert "Resuming" in run(*command, f"run_dir={tmp_path}/broken").err
        torch.testing.assert_close(
            weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0
        )
    assert (
        scalars(tmp_path / "broken")["valid/loss/digits"]
        == scalars(tmp_path / "whole")["valid/loss/digits"]
    )


def test_a_run_folder_takes_a_longer_run_and_no_other(run, tiny, tmp_path):
    command = ["train", *tiny, f"run_dir={tmp_path}"]
    run(*command, "trainer.max_steps=1")
    before = weights(tmp_path)
    assert "encoder.width was" in run(*command, "encoder.width=16", status=2).err
    assert "heads.digits.ctc.weight" in run(*command, "heads.digits.ctc.weight=1", status=2).err
    with FileLock(tmp_path / ".lock"):
        assert "another run" in run(*command, status=2).err
    torch.testing.assert_close(weights(tmp_path), before, atol=0, rtol=0)
    assert "seed" in run(*command, "trainer.max_steps=3", "seed=1").err
    assert torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 3


def test_sigterm_saves_and_exits_non_zero(run, tiny, tmp_path, monkeypatch):
    def terminate(module):
        if module.global_step == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(MultiCorpusModule, "on_after_backward", terminate)
    run("train", *tiny, f"run_dir={tmp_path}", status=143)
    assert torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 3


def test_weight_zero_leaves_a_corpus_in_evaluation_alone(run, tiny, speech, tmp_path):
    overrides = ["corpora.digits.weight=1", "corpora.commands.weight=0", "trainer.max_steps=2"]
    run(
        "train",
        *tiny,
        *overrides,
        f"corpora.commands.test={speech['commands']}",
        f"run_dir={tmp_path}",
    )
    assert set(scalars(tmp_path)["mix/share/commands"].values()) == {0}
    assert (
        json.loads((tmp_path / "results.json").read_text())["corpora"]["commands"]["utterances"]
        == 24
    )


def test_unknown_tokens_stop_training_but_not_evaluation(run, tiny, speech, tmp_path):
    german = speech["digits"].with_name("german.jsonl")
    lines = [json.loads(line) for line in speech["digits"].read_text().splitlines()]
    for cut in lines:
        cut["supervisions"][0]["text"] = "Grüße, Jäger."
    german.write_text("\n".join(map(json.dumps, lines)))
    run("train", *tiny, "trainer.max_steps=1", "batch.max_cut_seconds=2", f"run_dir={tmp_path}")
    (tmp_path / "en.model").write_bytes(
        mctrain.load(tmp_path).network.head("digits").tokenizer.model
    )
    foreign = [
        *tiny,
        f"corpora.digits.train={german}",
        f"heads.digits.tokenizer.file={tmp_path}/en.model",
    ]
    assert (
        json.loads(run("plan", *foreign, "--json").out)["corpora"]["digits"]["unknown_rate"] > 0.1
    )
    assert (
        "corpus digits are unknown"
        in run("train", *foreign, f"run_dir={tmp_path}/de", status=2).err
    )
    run("eval", tmp_path, "--data", german, "--head", "digits", "--out", tmp_path / "out")
    decoded = [
        json.loads(line) for line in (tmp_path / "out/hypotheses.jsonl").read_text().splitlines()
    ]
    assert [line["reference"] for line in decoded] == ["GRÜẞE JÄGER"] * 24


@pytest.mark.parametrize(
    ("overrides", "heads", "tokenizers"),
    [([], 2, 2), (["head.tokenizer.name=both"], 2, 1), (["corpora.commands.head=digits"], 1, 1)],
)
def test_corpora_can_share_a_tokenizer_or_a_head(run, tiny, tmp_path, overrides, heads, tokenizers):
    printed = run("train", *tiny, *overrides, "trainer.max_steps=2", f"run_dir={tmp_path}")
    spec = mctrain.load(tmp_path).network.spec
    assert (len(spec.heads), len({head.tokenizer for head in spec.heads})) == (heads, tokenizers)
    assert printed.err.count(" 0.0% unknown") == 2


def test_loss_options_reach_the_loss(run, tiny, tmp_path):
    options = [
        "lm_scale=0.25",
        "lm_scale=0",
        "am_scale=0.1",
        "variant=regular",
        "variant=constrained",
    ]
    options += ["delay_penalty=0.1", "band=3"]
    losses = set()
    for number, option in enumerate(options):
        run("train", *tiny, f"loss.{option}", "trainer.max_steps=1", f"run_dir={tmp_path}/{number}")
        logged = scalars(tmp_path / str(number))
        losses.add(sum(values[1] for tag, values in logged.items() if "loss" in tag))
    assert len(losses) == len(options)


def test_weights_that_diverged_are_not_saved(run, tiny, tmp_path):
    printed = run(
        "train", *tiny, "optim.lr=1e30", "trainer.max_steps=5", f"run_dir={tmp_path}", status=2
    )
    assert "diverged" in printed.err
    assert not list(tmp_path.rglob("*.ckpt"))
