"""The published Parakeet, which is downloaded, beside `transformers`."""

import pytest
import soundfile
import transformers

import mctrain

NAME = "nvidia/parakeet-tdt-0.6b-v3"


@pytest.mark.slow
def test_parakeet_gives_the_words_of_transformers(speech):
    files = sorted(speech["digits"].parent.glob("*.wav"))[:6]
    oracle = transformers.ParakeetForTDT.from_pretrained(NAME)
    processor, expected = transformers.AutoProcessor.from_pretrained(NAME), []
    for file in files:
        samples, rate = soundfile.read(file, dtype="float32")
        inputs = processor(samples, sampling_rate=rate, return_tensors="pt")
        tokens = oracle.generate(**inputs, max_new_tokens=500).sequences
        expected.append(processor.batch_decode(tokens, skip_special_tokens=True)[0].split())
    model = mctrain.load(NAME)
    assert [r.text.split() for r in model.transcribe_all(files, times=False, beam=1)] == expected
    assert any(expected)
    assert model.network.spec.origin.licence == "cc-by-4.0"
