"""The exported files, in the real runtime."""

import numpy as np
import pytest
import sherpa_onnx
import soundfile

import mctrain
from mctrain.export import sherpa


def files(folder, suffix=".onnx"):
    networks = {name: str(folder / f"{name}{suffix}") for name in ("encoder", "decoder", "joiner")}
    return networks | {"tokens": str(folder / "tokens.txt")}


def offline(folder, paths, suffix=".onnx"):
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(**files(folder, suffix))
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
        found.text
        for found in mctrain.load(tmp_path / "mean.ckpt").transcribe_all(paths, "b", beam=1)
    ]
    assert all(ours)
    assert offline(tmp_path, paths) == ours
    assert sum(map(str.__ne__, offline(tmp_path, paths, ".int8.onnx"), ours)) <= 1


@pytest.mark.parametrize("overrides", [(), ("encoder.streaming=true", "head.transducer.context=1")])
def test_an_uneven_batch_gives_our_transcripts(untrained, run, speech, tmp_path, overrides):
    run("export", untrained(*overrides), "--head", "digits", "--out", tmp_path)
    paths = sorted(speech["digits"].parent.glob("*.wav"))[:5]
    ours = mctrain.load(untrained(*overrides)).transcribe_all(paths, "digits", beam=1)
    assert offline(tmp_path, paths) == [found.text for found in ours]


def test_streams_give_our_transcripts(untrained, run, speech, tmp_path):
    checkpoint = untrained("encoder.streaming=true")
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
    recognizer = sherpa_onnx.OnlineRecognizer.from_transducer(**files(tmp_path))
    streams, ours = [], []
    for path in sorted(speech["digits"].parent.glob("*.wav"))[:4]:
        samples = soundfile.read(path, dtype="float32")[0]
        samples = samples[: (len(samples) - 800) // 2560 * 2560 + 800]  # it runs only whole chunks
        streams.append(recognizer.create_stream())
        for piece in np.array_split(samples, 5):
            streams[-1].accept_waveform(16000, piece)
        recognizer.decode_stream(streams[0])  # so that the streams of a batch differ in age
        (own := mctrain.load(checkpoint).stream("digits", 160, 640)).push(samples)
        ours.append(own.finish().text)
    while ready := list(filter(recognizer.is_ready, streams)):
        recognizer.decode_streams(ready)
    assert all(ours)
    assert [" ".join(recognizer.get_result(stream).split()) for stream in streams] == ours


def test_what_the_runtime_cannot_run_is_refused(untrained, run, tmp_path):
    options = "--head", "digits", "--out", tmp_path / "out"
    ctc = untrained("head.transducer.weight=0", "head.ctc.weight=1")
    assert "no transducer output" in run("export", ctc, *options, status=2).err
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
