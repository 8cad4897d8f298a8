"""The exported files, in the real runtime."""

from dataclasses import replace

import numpy as np
import pytest
import sherpa_onnx
import soundfile
import torch

import mctrain
from mctrain.export import sherpa
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer


def files(folder, suffix=".onnx"):
    networks = {name: str(folder / f"{name}{suffix}") for name in ("encoder", "decoder", "joiner")}
    return networks | {"tokens": str(folder / "tokens.txt")}


@pytest.fixture
def respelled(untrained, tmp_path):
    """Makes an untrained CTC head, or with `transducer` that, on a tokenizer of these words."""

    def respelled(words, *overrides, transducer=False):
        ctc = () if transducer else ("head.transducer.weight=0", "head.ctc.weight=1")
        network = mctrain.load(untrained(*overrides, *ctc)).network
        head = network.spec.heads[0]
        if words:
            tokenizer = train_tokenizer([words] * 200, TokenizerConfig("bpe", 14))
            head = replace(head, tokenizer=tokenizer.model)
        torch.manual_seed(0)
        model = Recognizer(replace(network.spec, heads=[head]))
        model.input_mean[...], model.input_std[...] = -6, 4
        last = getattr(model.head(None).output(), "joiner" if transducer else "logits")
        torch.nn.init.normal_(last.weight)
        pieces = model.head(None).tokenizer.pieces
        last.bias.data += torch.tensor([{"<unk>": -1e3, "SIL": 15}.get(p, 0) for p in pieces])
        write_checkpoint(pack(model, {}), path := tmp_path / "respelled.ckpt")
        return path

    return respelled


@torch.no_grad()
def best_frames(checkpoint, samples, *chunk_and_context):
    """CTC's greedy search, by its definition."""
    network = mctrain.load(checkpoint).network
    chunking = network.encoder.chunking(*chunk_and_context) if chunk_and_context else None
    inputs, head = network.frontend(samples, 16000), network.head(None)
    encoded, [length] = network(inputs[None], torch.tensor([len(inputs)]), chunking)
    ids = head.output()(encoded)[0, :length].argmax(dim=1).unique_consecutive()
    return head.tokenizer.decode(ids[ids > 0].tolist())


def offline(folder, paths, suffix=".onnx", **options):
    runtime = sherpa_onnx.OfflineRecognizer
    recognizer = (
        runtime.from_zipformer_ctc(str(folder / f"model{suffix}"), str(folder / "tokens.txt"))
        if (folder / "model.onnx").exists()
        else runtime.from_transducer(**files(folder, suffix), **options)
    )
    streams = [recognizer.create_stream() for _ in paths]
    for stream, path in zip(streams, paths, strict=True):
        stream.accept_waveform(16000, soundfile.read(path, dtype="float32")[0])
    recognizer.decode_streams(streams)
    return [" ".join(stream.result.text.split()) for stream in streams]


def test_the_second_head_of_an_averaged_model_gives_our_transcripts(demo, run, speech, tmp_path):
    run("average", *demo.glob("checkpoints/*.ckpt"), "--out", tmp_path / "mean.ckpt")
    run("export", tmp_path / "mean.ckpt", "--head", "b", "--out", tmp_path, "--int8")
    paths = sorted(speech["commands"].parent.glob("*.wav"))
    ours = [
        result.text
        for result in mctrain.load(tmp_path / "mean.ckpt").transcribe_all(paths, "b", beam=1)
    ]
    assert all(ours)
    assert offline(tmp_path, paths) == ours
    assert sum(map(str.__ne__, offline(tmp_path, paths, ".int8.onnx"), ours)) <= 1


@pytest.mark.parametrize("overrides", [(), ("encoder.streaming=true", "head.transducer.context=1")])
def test_an_uneven_batch_gives_our_transcripts(untrained, run, speech, tmp_path, overrides):
    run("export", untrained(*overrides), "--head", "digits", "--out", tmp_path)
    paths = sorted(speech["digits"].parent.glob("*.wav"))[:5]
    ours = mctrain.load(untrained(*overrides)).transcribe_all(paths, "digits", beam=1)
    assert offline(tmp_path, paths) == [result.text for result in ours]


@pytest.mark.parametrize("output", ["transducer", "ctc"])
def test_streams_give_our_transcripts(untrained, respelled, run, speech, tmp_path, output):
    checkpoint = untrained("encoder.streaming=true")
    if output == "ctc":
        checkpoint = respelled(None, "encoder.streaming=true")
    run(
        "export",
        checkpoint,
        "--head",
        "digits",
        "--out",
        tmp_path,
        "--chunk-ms",
        160,
        "--left-context-ms",
        640,
    )
    online = sherpa_onnx.OnlineRecognizer
    recognizer = (
        online.from_zipformer2_ctc(str(tmp_path / "tokens.txt"), str(tmp_path / "model.onnx"))
        if output == "ctc"
        else online.from_transducer(**files(tmp_path))
    )
    streams, ours = [], []
    for path in sorted(speech["digits"].parent.glob("*.wav"))[:4]:
        samples = soundfile.read(path, dtype="float32")[0]
        samples = samples[: (len(samples) - 800) // 2560 * 2560 + 800]  # it runs only whole chunks
        streams.append(recognizer.create_stream())
        for piece in np.array_split(samples, 5):
            streams[-1].accept_waveform(16000, piece)
        recognizer.decode_stream(streams[0])  # so that the streams of a batch differ in age
        if output == "ctc":
            ours.append(best_frames(checkpoint, samples, 160, 640))
        else:
            (stream := mctrain.load(checkpoint).stream("digits", 160, 640)).push(samples)
            ours.append(stream.finish().text)
    while ready := list(filter(recognizer.is_ready, streams)):
        recognizer.decode_streams(ready)
    assert all(ours)
    assert [" ".join(recognizer.get_result(stream).split()) for stream in streams] == ours


@pytest.mark.parametrize(
    ("words", "piece", "transducer"),
    [("ƏL ƁAƊ ƐN", "Ə", True), ("ƏL ƁAƊ ƐN", "Ə", False), ("ASIL BSIL CSIL", "SIL", False)],
)
def test_pieces_that_mean_something_to_the_runtime_are_spelled(
    respelled, run, speech, tmp_path, words, piece, transducer
):
    checkpoint = respelled(words, transducer=transducer)
    run("export", checkpoint, "--out", tmp_path)
    paths = sorted(speech["digits"].parent.glob("*.wav"))[:5]
    model = mctrain.load(checkpoint)
    assert piece in model.network.head(None).tokenizer.pieces
    if transducer:
        ours = [result.text for result in model.transcribe_all(paths, beam=1, times=False)]
    else:
        ours = [best_frames(checkpoint, soundfile.read(p, dtype="float32")[0]) for p in paths]
    assert piece in "".join(ours)
    assert offline(tmp_path, paths) == ours


@pytest.mark.parametrize(
    ("overrides", "unit", "hotword"),
    [((), "bpe", "SIX TWO"), (["head.tokenizer.kind=characters"], "cjkchar", "S I X ▁ T W O")],
)
def test_the_runtime_boosts_a_hotword(untrained, run, speech, tmp_path, overrides, unit, hotword):
    run("export", untrained(*overrides), "--head", "digits", "--out", tmp_path)
    (tmp_path / "hotwords.txt").write_text(f"{hotword}\n", "utf-8")
    paths = sorted(speech["digits"].parent.glob("*.wav"))[:1]
    options = {"decoding_method": "modified_beam_search", "max_active_paths": 256}
    assert "SIX TWO" not in offline(tmp_path, paths, **options)[0]
    options |= {"hotwords_file": str(tmp_path / "hotwords.txt"), "hotwords_score": 30}
    options |= {"modeling_unit": unit, "bpe_vocab": str(tmp_path / "bpe.vocab")}
    assert "SIX TWO" in offline(tmp_path, paths, **options)[0]


def test_an_export_keeps_its_folder_consistent(untrained, respelled, run, tmp_path):
    command = "export", untrained(), "--head", "digits", "--out", tmp_path / "out"
    (tmp_path / "out").mkdir()
    (stale := tmp_path / "out/joiner.int8.onnx").write_text("mine")
    assert "--overwrite" in run(*command, status=2).err
    assert list((tmp_path / "out").iterdir()) == [stale]
    assert f"Deleted {stale}" in run(*command, "--overwrite").err
    other = run("export", respelled("A B"), *command[-2:], "--overwrite", status=2)
    assert "encoder.onnx needs the tokens.txt" in other.err


def test_what_the_runtime_cannot_run_is_refused(untrained, run, tmp_path):
    options = "--head", "digits", "--out", tmp_path / "out"
    eesen = untrained("head.transducer.weight=0", "head.ctc.weight=1", "head.ctc.topology=eesen")
    assert "would misread" in run("export", eesen, *options, status=2).err
    assert "cannot stream" in run("export", untrained(), *options, "--chunk-ms", 320, status=2).err
    assert not (tmp_path / "out").exists()


def test_files_that_differ_from_pytorch_are_not_written(untrained, run, tmp_path, monkeypatch):
    write = sherpa._write

    def write_then_change(part, *arguments):
        paths = list(write(part, *arguments))
        for weights in part.network.parameters():
            weights *= 1.1
        return paths

    monkeypatch.setattr(sherpa, "_write", write_then_change)
    assert (
        "differs from PyTorch"
        in run("export", untrained(), "--head", "digits", "--out", tmp_path, status=2).err
    )
    assert not list(tmp_path.iterdir())
