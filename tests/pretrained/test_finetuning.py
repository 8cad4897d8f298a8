import json
import shutil

import pytest
import soundfile
import torch

import mctrain
from mctrain.errors import UserError
from mctrain.models.checkpoint import read_checkpoint, spec_of
from mctrain.models.fastconformer import FastConformer
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.model import initial_model
from mctrain.prepare.setup import Setup

QUICK = ["trainer.accelerator=cpu", "trainer.precision=32-true", "logger=none"]


@pytest.fixture
def corpus(tmp_path, sounds):
    """Writes a table of these transcripts, and returns the override that trains on it."""

    def corpus(*texts, seconds=1.9):
        rows = ["audio\ttext"]
        for n, text in enumerate(texts):
            samples = torch.from_numpy(sounds[-1]).roll(999 * n).repeat(20)[: int(16000 * seconds)]
            soundfile.write(tmp_path / f"{n}.wav", samples.numpy(), 16000)
            rows.append(f"{n}.wav\t{text}")
        (tmp_path / "mine.tsv").write_text("\n".join(rows), encoding="utf-8")
        return f"corpora.mine.train={tmp_path / 'mine.tsv'}"

    return corpus


def config_of(tiny, *overrides):
    return mctrain.load_config([f"init_from={tiny.folder}", *overrides])


@pytest.mark.parametrize(
    ("text", "fitted"),
    [
        ("GO LEFT AND RIGHT", "go left and right"),
        ("GO LEFT, AND RIGHT.", "go left, and right."),
        ("Six left and right", "Six left and right"),
        ("Six “left”, or (right);the light’s on.", "Six left, or right the light's on."),
    ],
)
def test_a_copys_text_is_fitted_to_the_tokenizer(parakeet, corpus, capsys, text, fitted):
    setup = Setup.prepare(config_of(parakeet("tdt"), corpus(text, text)))
    pretrained, mine = setup.spec.heads
    assert mine.text(text) == fitted
    assert mine.tokenizer == pretrained.tokenizer
    assert setup.unknown_rates == {"mine": 0}
    assert ("in lower case" in capsys.readouterr().err) == text.isupper()


@pytest.mark.parametrize(
    ("text", "overrides"), [("привет мир", []), ("go left", ["head.tokenizer.size=500"])]
)
def test_a_new_language_gets_a_tokenizer_of_its_own(parakeet, corpus, text, overrides):
    config = config_of(parakeet("tdt"), corpus(text, text), *overrides)
    model = initial_model(Setup.prepare(config))[0]
    old, new = model.head("pretrained"), model.head("mine")
    assert new.tokenizer.alphabet == set(text) - {" "}
    assert new.output().durations == old.output().durations
    assert new.output().encoder_projection.weight.equal(old.output().encoder_projection.weight)
    copied = config_of(parakeet("tdt"), corpus("go", "go"))
    assert config.trainer["max_epochs"] > copied.trainer["max_epochs"]


def test_a_corpus_in_a_group_of_weight_0_has_no_say_in_the_schedule(parakeet, corpus, speech):
    mine = [corpus("go", "left"), "corpora.mine.weight=1"]
    idle = [f"corpora.idle={{train:{speech['digits']},group:unused}}", "groups.unused.weight=0"]
    alone, beside = (config_of(parakeet("tdt"), *mine, *more) for more in ([], idle))
    assert (beside.optim, beside.trainer) == (alone.optim, alone.trainer)


def test_the_schedule_follows_the_amount_of_audio_unless_it_is_typed(parakeet, corpus):
    tiny = parakeet("tdt")
    little = config_of(tiny, corpus(*["go"] * 4))
    more = config_of(tiny, source := corpus(*["go"] * 30, seconds=30))
    assert little.trainer["max_epochs"] > more.trainer["max_epochs"]
    assert little.batch.max_seconds < 30 / 0.9 < more.batch.max_seconds
    usual = ["optim.lr=3e-3", "optim.warmup_steps=200", "head.text.case=upper", "optimizer=muon"]
    typed = config_of(tiny, source, *usual, "trainer.max_steps=9")
    assert (typed.optim.lr, typed.optim.warmup_steps) == (3e-3, 200)
    assert typed.head_configs()["mine"].text.case == "upper"
    assert "Muon" in typed.optimizer["_target_"]
    assert "max_epochs" not in typed.trainer
    assert config_of(tiny, source, "freeze_encoder=false").finetune == "full"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["finetune=head"], "Did you mean heads"),
        (["finetune=heads", "freeze_encoder=false"], "freeze_encoder"),
        (["finetune=full", "freeze_encoder=true"], "freeze_encoder"),
        (["finetune=heads", "init_from=null"], "needs init_from"),
        (["adapter_rank=4"], "needs finetune=adapters"),
        (["head.transducer.width=8"], "is a copy of pretrained, which has 16"),
        (["head.copy_of=pretrianed"], "Did you mean pretrained"),
        (["corpora.mine.head=pretrained"], "stays as it was pretrained"),
        (["batch.max_seconds=many"], "batch.max_seconds"),
        (["head.text.case=title"], "head.text.case"),
        (["corpora.mine.train=nowhere.csv"], "does not exist"),
    ],
)
def test_a_mistake_is_named(parakeet, corpus, overrides, message):
    with pytest.raises(UserError, match=message):
        Setup.prepare(config_of(parakeet("tdt"), corpus("go", "go"), *overrides))


@pytest.mark.parametrize(
    ("kind", "method"), [("tdt", "heads"), ("rnnt", "adapters"), ("ctc", "full")]
)
def test_each_method_changes_only_its_own_weights(
    parakeet, corpus, run, tmp_path, monkeypatch, kind, method
):
    # The audio is noise, which the final scoring would not encode.
    monkeypatch.setattr("mctrain.inference.speech_gate.has_speech", lambda *_: True)
    encoded_rows, forward = [], FastConformer.forward
    monkeypatch.setattr(
        FastConformer, "forward", lambda *a: encoded_rows.append(len(a[1])) or forward(*a)
    )
    source = shutil.copytree(parakeet(kind).folder, tmp_path / "source")
    before, folder = read_checkpoint(source)["weights"], tmp_path / "run"
    data = corpus("GO LEFT", "STOP", "TURN RIGHT", "YES")
    settings = [f"init_from={source}", f"finetune={method}", f"run_dir={folder}", data, *QUICK]
    settings += [data.replace("train=", "valid=", 1), "report.examples=false"]
    printed = run("train", *settings, "trainer.max_steps=6").err
    assert "Head pretrained has a validation WER" in printed
    assert "cc-by-4.0" in printed
    if method == "heads":  # for training, for validation, and for the final scores
        assert sum(encoded_rows) == 3 * 4
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "pretrained/wer/mine" in line] == [0, 6]

    last = read_checkpoint(folder / "checkpoints/last.ckpt")
    after = last["weights"]
    changed = {name for name, weights in before.items() if not weights.equal(after[name])}
    assert bool(changed) == (method == "full")
    assert all(n.startswith("encoder.") and not n.endswith(("scale", "shift")) for n in changed)
    copied = {n: after[n.replace("heads.0", "heads.1")] for n in before if n.startswith("heads.")}
    assert all(0 < (weights - before[n]).abs().max() < 0.02 for n, weights in copied.items())
    assert any("adapter" in name for name in after) == (method == "adapters")

    shutil.rmtree(source)
    merged = mctrain.load(folder / "checkpoints/last.ckpt").network
    assert merged.state_dict().keys() == {name for name in after if "adapter" not in name}
    assert (merged.head(None).name, merged.spec.origin.name) == ("mine", "source")
    inputs = torch.randn(1, 8000), torch.tensor([8000])
    trained = Recognizer(spec_of(last), after).eval()(*inputs)[0]
    torch.testing.assert_close(merged(*inputs)[0], trained, atol=1e-4, rtol=0)
    untrained = mctrain.load(parakeet(kind).folder).network(*inputs)[0]
    assert untrained.allclose(trained, atol=1e-3) == (method == "heads")
    if method == "adapters":
        assert "is of step 6" in run("train", f"run_dir={folder}", "trainer.max_steps=7").err


def test_stored_outputs_train_as_fresh_ones_do(parakeet, corpus):
    import pytorch_lightning as pl

    data, results = corpus("GO LEFT", "STOP", "TURN RIGHT", "YES", "NO"), []
    for gigabytes in (0, 7e-6, 1):  # for none, for two cuts, and for all
        config = config_of(
            parakeet("ctc"), data, "batch.max_seconds=4", f"step.stored_gigabytes={gigabytes}"
        )
        module = mctrain.MultiCorpusModule.from_config(config, mctrain.MixDataModule(config))
        trainer = pl.Trainer(
            max_steps=8, barebones=True, accelerator="cpu", use_distributed_sampler=False
        )
        trainer.fit(module, datamodule=module.data)
        results.append(module.model.head("mine").output().logits.weight)
    torch.testing.assert_close(results[1], results[0], atol=2e-5, rtol=0)
    torch.testing.assert_close(results[2], results[0], atol=2e-5, rtol=0)
