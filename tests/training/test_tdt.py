"""A Conformer with a head that the joiner's own loss trains, from training to a stream."""

import json

import numpy as np
import pytest

import mctrain
from mctrain.config.compose import load_config
from mctrain.errors import UserError

TDT = [
    "encoder.streaming=true",
    "head.transducer.durations=[0,1,2,3,4]",
    "head.transducer.lstm_layers=1",
]


def test_a_tdt_head_trains_aligns_and_streams(run, tiny, tmp_path):
    settings = "trainer.max_steps=2", "loss.sigma=0.05", "alignments.every_steps=2"
    run("train", *tiny, *TDT, *settings, "head.timing.weight=0", f"run_dir={tmp_path}/run")
    lines = (tmp_path / "run/alignments/step-2.jsonl").read_text().splitlines()
    assert lines
    assert all(json.loads(line)["words"] for line in lines)

    model = mctrain.load(tmp_path / "run/model.ckpt")
    model.network.head("digits").output().joiner.bias.data[:2] = -5  # so that it says something
    samples = np.random.default_rng(0).uniform(-0.1, 0.1, 24000).astype(np.float32)
    options = {"head": "digits", "sample_rate": 16000}
    words = model.align(samples, "one two three", **options).words
    times = [time for word in words for time in (word.start, word.end)]
    assert len(words) == 3
    assert times == sorted(times)

    stream = model.stream(chunk_ms=320, **options)
    for part in np.split(samples, 8):
        stream.push(part)
    whole = model.transcribe(samples, beam=1, chunk_ms=320, **options)
    assert stream.finish().tokens == whole.tokens != ()


def test_sigma_is_refused_without_durations(tiny):
    with pytest.raises(UserError, match=r"loss\.sigma needs"):
        load_config([*tiny, "loss.sigma=0.05"])
