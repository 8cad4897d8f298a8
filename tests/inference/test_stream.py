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
