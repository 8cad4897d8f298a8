import pytest
import torch
import transformers

import mctrain
from tests.training.test_run import weights


def moved(before, after):
    """The parts of the model whose weights changed: `encoder`, `heads.0`, ..."""
    changed = (name for name, values in before.items() if not values.equal(after[name]))
    return {".".join(name.split(".")[: 1 + name.startswith("heads")]) for name in changed}


@pytest.mark.parametrize(
    ("override", "parts"),
    [
        ("freeze_encoder=true", {"heads.1"}),
        ("freeze_encoder=3", {"heads.1"}),
        ("optim.encoder_lr_scale=0", {"heads.1"}),
        ("freeze_encoder=2", {"heads.1", "encoder"}),
    ],
)
def test_a_head_is_added_and_the_rest_moves_only_as_asked(
    run, untrained, speech, tmp_path, override, parts
):
    source = untrained("encoder.dropout=0.1")
    corpora = [f"corpora.{name}.train={speech['commands']}" for name in ("new", "commands")]
    settings = [
        "batch.max_seconds=12",
        "trainer={max_steps:3,accelerator:cpu}",
        f"run_dir={tmp_path}",
    ]
    printed = run("train", f"init_from={source}", *corpora, *settings, override).err
    assert "New heads: new" in printed
    assert "Head digits has no corpus" in printed
    model = mctrain.load(tmp_path)
    assert model.heads == ["digits", "commands", "new"]
    assert moved(torch.load(source)["weights"], weights(tmp_path)) == parts
    path = speech["digits"].with_name("digits-train-0000.wav")
    assert (
        model.transcribe(path, "digits") == mctrain.load(source).transcribe(path, "digits")
    ) == ("encoder" not in parts)


@pytest.mark.parametrize("family", ["Wav2Vec2", "Hubert", "WavLM"])
def test_a_pretrained_encoder_gives_each_row_what_its_library_gives_it_alone(
    run, tiny, speech, tmp_path, family
):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = getattr(transformers, f"{family}Config")(
        **sizes, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2
    )
    (original := getattr(transformers, f"{family}Model")(config).eval()).save_pretrained(
        tmp_path / "hf"
    )
    (extractor := transformers.Wav2Vec2FeatureExtractor()).save_pretrained(tmp_path / "hf")
    overrides = [
        *tiny[:2],
        *tiny[4:],
        "encoder=wav2vec2",
        f"encoder.name={tmp_path}/hf",
        "freeze_encoder=true",
    ]
    run("train", *overrides, "trainer.max_steps=2", f"run_dir={tmp_path}/run")
    (tmp_path / "hf").rename(tmp_path / "gone")
    model, inputs, lengths = (
        mctrain.load(tmp_path / "run"),
        0.1 * torch.randn(3, 9000) + 0.05,
        [9000, 3333, 100],
    )
    encoded, frames = model.network(inputs, torch.tensor(lengths))
    assert frames.tolist() == [27, 10, 0]
    assert model.network.head("digits").tokenizer.closing_mark
    for row, length in enumerate(lengths[:2]):
        alone = extractor(
            inputs[row, :length].numpy(), sampling_rate=16000, return_tensors="pt"
        ).input_values
        torch.testing.assert_close(
            encoded[row, : frames[row]], original(alone).last_hidden_state[0], atol=1e-4, rtol=0
        )
    words = model.align(
        speech["digits"].with_name("digits-train-0000.wav"), "ONE TWO", "digits"
    ).words
    assert [word.word for word in words] == ["ONE", "TWO"]
    more = f"corpora.more.train={speech['digits']}", "trainer.max_steps=1", *tiny[4:]
    run("train", f"init_from={tmp_path}/run", *more, f"run_dir={tmp_path}/more")
    assert mctrain.load(tmp_path / "more").network.head("more").tokenizer.closing_mark
    assert (
        "only a Conformer"
        in run("export", tmp_path / "run", "--head=digits", "--out", tmp_path / "x", status=2).err
    )


def test_a_head_that_is_listed_but_not_trained_gains_nothing(run, untrained, tiny, tmp_path):
    source = untrained("head.transducer.weight=0", "head.ctc.weight=1")
    shares = "corpora.digits.weight=0", "corpora.commands.weight=1"
    printed = run(
        "train",
        *tiny[:2],
        *tiny[4:],
        *shares,
        "head.transducer.weight=1",
        f"init_from={source}",
        "trainer.max_steps=1",
        f"run_dir={tmp_path}",
    )
    assert "Head commands gains new outputs: transducer" in printed.err
    assert [list(head.outputs) for head in mctrain.load(tmp_path).network.heads] == [
        ["ctc"],
        ["transducer", "ctc"],
    ]


def test_a_transducer_that_goes_on_learning_takes_the_runs_variant(run, untrained, tiny, tmp_path):
    settings = f"init_from={untrained('loss.variant=regular')}", "trainer.max_steps=1"
    run("train", tiny[0], *tiny[4:], *settings, f"run_dir={tmp_path}")
    heads = mctrain.load(tmp_path).network.heads
    assert [head.output().variant for head in heads] == ["modified", "regular"]


def test_a_mistyped_folder_is_not_sought_on_the_hub(run, tiny):
    settings = tiny[0], "encoder=wav2vec2", "encoder.name=./nowhere"
    assert "./nowhere is not a folder" in run("plan", *settings, status=2).err
