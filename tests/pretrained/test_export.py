"""The installed sherpa-onnx on exports of tiny Parakeets."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from rapidfuzz.fuzz import ratio

import mctrain
from mctrain.export import sherpa
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import TransducerSpec

sherpa_onnx = pytest.importorskip("sherpa_onnx")


def their_texts(folder, sounds, suffix=".onnx"):
    tokens, load = str(folder / "tokens.txt"), sherpa_onnx.OfflineRecognizer
    if (folder / "model.onnx").exists():
        recognizer = load.from_nemo_ctc(str(folder / f"model{suffix}"), tokens)
    else:
        files = (str(folder / f"{name}{suffix}") for name in ("encoder", "decoder", "joiner"))
        recognizer = load.from_transducer(*files, tokens, model_type="nemo_transducer")
    streams = [recognizer.create_stream() for _ in sounds]
    for stream, samples in zip(streams, sounds, strict=True):
        stream.accept_waveform(16000, samples)
    recognizer.decode_streams(streams)
    return [" ".join(stream.result.text.split()) for stream in streams]


def deafened(folder, path, transducer=None):
    """The runtime's features differ a little from NeMo's, which would flip a random model's
    tokens. So this model hears only the places of its frames, and the tokens before."""
    source = mctrain.load(folder).network
    spec, weights = source.spec, source.state_dict()
    if transducer:
        spec = replace(spec, heads=[replace(spec.heads[0], transducer=transducer)])
        weights = {name: w for name, w in weights.items() if not name.startswith("heads.")}
    torch.manual_seed(0)
    model = Recognizer(spec, {name: w.clone() for name, w in weights.items()})
    with torch.no_grad():
        model.encoder.subsampling.stages[0].weight.zero_()
        if transducer:
            for layer in (model.heads[0].output().joiner, model.heads[0].output().predictor.output):
                layer.weight.normal_()
    write_checkpoint(pack(model, {}), path)
    return path


@pytest.mark.parametrize(
    ("kind", "transducer"),
    [("tdt", None), ("rnnt", None), ("tdt", TransducerSpec(16, 2, max_symbols=10))],
    ids=["tdt", "rnnt", "stateless"],
)
def test_sherpa_onnx_gives_our_greedy_words(parakeet, run, tmp_path, monkeypatch, kind, transducer):
    monkeypatch.setattr(sherpa, "_MAX_INLINE_BYTES", 50_000)
    path, out = deafened(parakeet(kind).folder, tmp_path / "m.ckpt", transducer), tmp_path / "out"
    is_quantised = kind == "tdt" and not transducer
    printed = run("export", path, "--out", out, *["--int8"] * is_quantised).err
    assert "nemo_transducer" in printed
    sounds = [np.random.default_rng(n).normal(0, 0.1, n).astype("f4") for n in (19_840, 7_040)]
    model = mctrain.load(path)
    ours = [
        r.text
        for r in model.transcribe_all(
            sounds, times=False, sample_rate=16000, beam=1, detect_speech=False
        )
    ]
    assert their_texts(out, sounds) == ours
    assert len(ours[0]) > 5
    if is_quantised:
        assert (out / "encoder.weights").stat().st_size > 50_000
        assert all(their_texts(out, sounds, ".int8.onnx"))
        assert "cc-by-4.0" in (out / "NOTICE").read_text()
        properties = onnx.load(out / "joiner.int8.onnx").metadata_props
        assert {p.key: p.value for p in properties}["source_licence"] == "cc-by-4.0"


def test_sherpa_onnx_hears_what_we_hear(parakeet, sounds, run, tmp_path):
    """Its frames lie 5 ms later, and are mirrored at the ends."""
    assert "nemo_ctc" in run("export", parakeet("ctc").folder, "--out", tmp_path).err
    sounds = [sounds[0], np.pad(sounds[3], (0, 1))]
    model = mctrain.load(parakeet("ctc").folder)
    ours = [
        r.text
        for r in model.transcribe_all(
            sounds, times=False, sample_rate=16000, beam=1, detect_speech=False
        )
    ]
    theirs = their_texts(tmp_path, [np.roll(samples, 80) for samples in sounds])
    assert all(ratio(*pair) > 80 for pair in zip(ours, theirs, strict=True))
    assert ratio(ours[0], theirs[1]) < 80


@pytest.mark.parametrize("setting", ["lstm_layers=1", "durations=[0,1,2]", "durations=[0,1,3]"])
def test_a_conformer_head_that_the_runtime_would_misread_is_refused(
    untrained, run, tmp_path, setting
):
    path = untrained(f"head.transducer.{setting}")
    printed = run("export", path, "--head", "digits", "--out", tmp_path, status=2).err
    assert "sherpa-onnx" in printed
    assert not list(tmp_path.glob("*.onnx"))
