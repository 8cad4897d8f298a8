"""No words over what is not speech, from a model that writes words over anything."""

import json

import numpy as np
import pytest
import soundfile
import soxr

import mctrain
from mctrain.inference.speech_gate import has_speech


@pytest.fixture(scope="module")
def clips(speech):
    paths = sorted(speech["digits"].parent.glob("*.wav"))[:6]
    return [soundfile.read(path, dtype="float32")[0] for path in paths]


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.05, 16000 * seconds).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_speech_is_found_at_any_level_and_after_loud_noise(clips, rate):
    for clip in clips:
        assert has_speech(soxr.resample(np.append(noise(3), 0.003 * clip), 16000, rate), rate)
    for other in (noise(5), np.zeros(9000, np.float32), noise(1)[:1], noise(0)):
        assert not has_speech(other, rate)


def test_only_the_segments_with_speech_get_words(clips, untrained):
    model, talk = mctrain.load(untrained()), np.concatenate(clips)
    audio = np.concatenate([noise(70), talk, noise(30)])  # over more than one block
    options = {"head": "digits", "sample_rate": 16000, "beam": 1}
    words = model.transcribe(audio, **options).words
    reach = model.network.spec.segment_seconds + 2
    assert words
    assert all(70 - reach < word.start < 70 + len(talk) / 16000 + reach for word in words)
    assert model.transcribe(noise(3), detect_speech=False, **options).text
    assert model.transcribe(clips[0], **options) == model.transcribe(
        clips[0], detect_speech=False, **options
    )


def test_eval_is_silent_on_noise_too(run, untrained, tmp_path):
    soundfile.write(tmp_path / "n.wav", noise(3), 16000)
    (tmp_path / "x.csv").write_text("audio,text\nn.wav,one\n")
    for option, is_silent in (("--detect-speech", True), ("--no-detect-speech", False)):
        printed = run(
            "eval", untrained(), "--head=digits", "--data", tmp_path / "x.csv", "--json", option
        )
        assert json.loads(printed.out)["corpora"]["x"]["deletions"] == is_silent
