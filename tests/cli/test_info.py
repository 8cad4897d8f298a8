import json
from pathlib import Path

import torch

import mctrain


def test_it_counts_what_the_loaded_model_has(run, untrained):
    checkpoint = untrained("head.text.case=lower")
    info, network = (
        json.loads(run("info", checkpoint, "--json").out),
        mctrain.load(checkpoint).network,
    )
    assert info["parameters"] == sum(weights.numel() for weights in network.parameters())
    assert (info["encoder"]["layers"], info["features"]["mel_bins"]) == (3, 80)
    assert info["cannot_load"] is None
    assert list(info["heads"]) == ["digits", "commands"]
    for name, head in info["heads"].items():
        assert head["tokenizer"]["size"] == network.head(name).output().joiner.out_features
        assert head["parameters"] == sum(w.numel() for w in network.head(name).parameters())
    printed = run("info", checkpoint).out
    assert all(part in printed for part in ("head digits", "output transducer", "case=lower"))


def test_an_old_run_shows_its_own_format(run):
    printed = run("info", Path(__file__).parents[1] / "training/run_of_0.1.0").out
    assert "format 1" in printed


def test_a_model_whose_plug_in_is_missing_is_described(run, untrained, tmp_path):
    checkpoint = torch.load(untrained(), weights_only=True)
    checkpoint["spec"]["encoder"] = {"kind": "squeezeformer", "depth": 7}
    checkpoint["spec"]["packages"] = {"encoder squeezeformer": "more-encoders"}
    torch.save(checkpoint, tmp_path / "model.ckpt")
    lines = run("info", tmp_path).out.splitlines()
    assert "cannot be used here" in lines[1]
    assert "Install the package more-encoders" in lines[1]
    assert "  depth=7" in lines
