import json

import numpy as np
import pytest
import soundfile
import torch

import mctrain
from mctrain.errors import UserError
from mctrain.models.encoder import Chunking


@pytest.fixture(scope="module")
def model(untrained):
    return mctrain.load(untrained("encoder.streaming=true"))


@pytest.mark.parametrize("chunking", [Chunking(2, 2), Chunking(4, 10), Chunking(16, 64)])
@torch.no_grad()
def test_chunk_by_chunk_the_encoder_gives_its_masked_pass(model, chunking):
    encoder, shift = model.network.encoder, 4 * chunking.frames
    inputs = torch.randn(1, 7 * shift + 3, 80, generator=torch.Generator().manual_seed(0))
    whole = encoder(inputs, torch.tensor([inputs.shape[1]]), chunking)
    caches, chunks = encoder.first_caches(chunking), []
    for start in range(0, 7 * shift, shift):
        part = inputs[:, start : start + shift + 3]
        chunk, *caches = encoder.step(
            part, torch.tensor([shift + 3]), *caches, torch.tensor([start])
        )
        assert [cache.shape for cache in caches] == [
            c.shape for c in encoder.first_caches(chunking)
        ]
        chunks.append(chunk)
    torch.testing.assert_close(torch.cat(chunks, dim=1), whole, atol=1e-4, rtol=0)
    assert not torch.allclose(whole, encoder(inputs, torch.tensor([inputs.shape[1]])), atol=1e-2)


@pytest.mark.parametrize("chunking", [None, Chunking(4, 8)])
@pytest.mark.parametrize("length", [7, 42, 47])
def test_a_streaming_encoder_sees_no_padding(model, chunking, length):
    inputs = torch.randn(2, 203, 80, generator=torch.Generator().manual_seed(length))
    together, lengths = model.network(inputs, torch.tensor([length, 203]), chunking)
    alone, _ = model.network(inputs[:1, :length], torch.tensor([length]), chunking)
    torch.testing.assert_close(together[0, : lengths[0]], alone[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("chunk_ms", [160, 640])
@pytest.mark.parametrize("rate", [16000, 8000])
def test_pieces_of_any_size_give_the_words_of_the_masked_pass(
    model, speech, tmp_path, chunk_ms, rate
):
    rng = np.random.default_rng(0)
    for path in sorted(speech["digits"].parent.glob("*.wav"))[:3]:
        samples = soundfile.read(path, dtype="int16")[0][:: 16000 // rate]
        soundfile.write(tmp_path / "x.wav", samples, rate)
        stream = model.stream("digits", chunk_ms, 320, rate)
        partials = [
            stream.push(p) for p in np.split(samples, np.sort(rng.integers(len(samples), size=30)))
        ]
        final = stream.finish()
        expected = model.transcribe(
            tmp_path / "x.wav", "digits", beam=1, chunk_ms=chunk_ms, left_context_ms=320
        )
        assert (final.text, final.tokens) == (expected.text, expected.tokens)
        assert len(final.tokens) > 5
        assert partials[-1]
        assert all(final.text.startswith(partial.strip()) for partial in partials)


def test_mistakes_with_a_stream_are_named(model, untrained):
    with pytest.raises(UserError, match=r"encoder\.streaming=true"):
        mctrain.load(untrained()).stream("digits")
    with pytest.raises(UserError, match="multiple of 80 ms"):
        model.stream("digits", chunk_ms=100)
    with pytest.raises(UserError, match="finite floats"):
        model.stream("digits").push([np.nan])
    stream = model.stream("digits")
    assert stream.finish().text == ""
    with pytest.raises(UserError, match="has finished"):
        stream.push([0.0])


def test_delay_is_when_a_stream_has_a_word_less_when_the_aligner_ends_it(
    untrained, run, speech, tmp_path
):
    checkpoint = torch.load(untrained("encoder.streaming=true"))
    checkpoint["weights"]["heads.0.outputs.transducer.joiner.bias"][0] += 12  # so that it says less
    torch.save(checkpoint, tmp_path / "m.ckpt")
    model = mctrain.load(tmp_path / "m.ckpt")
    samples = soundfile.read(path := speech["digits"].with_name("digits-train-0000.wav"))[0]
    stream, partials = model.stream("digits", 320), {}
    for start in range(0, len(samples), 160):
        partials[min(start + 160, len(samples)) / 16000] = stream.push(samples[start : start + 160])
    text = partials[len(samples) / 16000] = stream.finish().text
    (tmp_path / "t.csv").write_text(f"{path},{text}")
    words = model.align(path, text, "digits").words
    prefixes = (" ".join(text.split()[: n + 1]) for n in range(len(words)))
    times = [
        next(time for time, partial in partials.items() if partial.startswith(p)) for p in prefixes
    ]
    options = "--head=digits", "--data", tmp_path / "t.csv", "--chunk-ms=320", "--beam=1", "--json"
    result = json.loads(run("eval", tmp_path / "m.ckpt", *options).out)["corpora"]["t"]
    assert (result["wer"], result["delay_ms"]["words"]) == (0, len(words))
    expected = 1000 * np.mean([time - word.end for time, word in zip(times, words, strict=True)])
    assert result["delay_ms"]["mean"] == pytest.approx(expected, abs=12)
