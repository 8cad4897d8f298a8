import lhotse
import numpy as np
import pytest
import torch
from torchaudio.compliance import kaldi

from mctrain.errors import UserError
from mctrain.features.augment import AugmentConfig, Masks, draw_gain
from mctrain.features.frontend import Frontend
from mctrain.features.level import normalize_level
from mctrain.features.stream import FeatureStream


def tone(hertz, rate, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)).astype(np.float32)


def test_fbank_is_kaldis():
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 12345).astype(np.float32)
    expected = kaldi.fbank(
        torch.from_numpy(samples)[None], num_mel_bins=80, snip_edges=False, high_freq=-400
    )
    torch.testing.assert_close(Frontend()(samples, 16000), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_any_sample_rate_gives_the_same_picture(rate):
    expected, features = Frontend()(tone(1000, 16000), 16000), Frontend()(tone(1000, rate), rate)
    loud = expected[50] > -5
    assert features.shape == expected.shape
    torch.testing.assert_close(features[50, loud], expected[50, loud], atol=0.05, rtol=0)


def test_speed_shortens_the_audio_and_raises_its_pitch():
    fast = Frontend()(tone(1000, 16000, 1.1), 16000, speed=1.1)
    assert len(fast) == 100
    assert fast[50].argmax() == Frontend()(tone(1100, 16000), 16000)[50].argmax()


@pytest.mark.parametrize("samples", [0, 1, 79, 80, 239, 240, 480, 16001])
@pytest.mark.parametrize("kind", ["fbank", "waveform"])
def test_lengths_are_known_without_the_audio(samples, kind):
    frontend = Frontend(kind)
    features = frontend(np.zeros(samples, np.float32), 16000)
    assert features.shape == (frontend.lengths(np.float64(samples / 16000)), *frontend.row_shape)


@pytest.mark.parametrize("frames", [40, 1500])
def test_masks_hide_the_share_asked_for_and_follow_the_seed(frames):
    def hidden(seed):
        marks = np.zeros(frames)
        masks = Masks.draw(frames, 80, AugmentConfig(), np.random.default_rng(seed))
        masks.mark(marks, np.zeros(80))
        return torch.from_numpy(marks)

    assert torch.equal(hidden(1), hidden(1))
    shares = torch.stack([hidden(seed) for seed in range(200)]).float().mean()
    assert shares == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("samples", [100, 799, 800, 5000, 70001])
def test_fbank_is_lhotses(samples):
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, max(samples, 400)).astype(np.float32)
    expected = lhotse.Fbank().extract(audio, 16000)
    np.testing.assert_allclose(Frontend()(audio, 16000), expected, atol=2e-3)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("samples", [0, 90, 801, 20011])
def test_audio_in_pieces_of_any_size_gives_the_features_of_the_whole(rate, samples):
    rng = np.random.default_rng(samples)
    audio = rng.uniform(-0.5, 0.5, samples).astype(np.float32)
    pieces = np.split(audio, np.sort(rng.integers(samples + 1, size=40)))
    features = torch.cat(list(FeatureStream(Frontend(), rate).over(pieces)))
    torch.testing.assert_close(features.exp(), Frontend()(audio, rate).exp(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("gain", [1, 0.01])
def test_loudness_finds_a_sound_among_silence_and_noise(gain):
    hiss = np.random.default_rng(0).normal(0, 0.003, 16000).astype(np.float32)
    audio = np.concatenate([0 * hiss, 0 * hiss, hiss, tone(2000, 16000), hiss]) * np.float32(gain)
    loudness = Frontend().loudness(Frontend()(audio, 16000))
    assert loudness[303:397].min() == 1
    assert max(loudness[:297].max(), loudness[403:].max()) < 0.3


@pytest.mark.parametrize(("rate", "bins"), [(8000, 40), (8000, 80), (24000, 128), (44100, 64)])
def test_other_rates_and_bins_match_lhotse_whole_and_streamed(rate, bins):
    audio = np.random.default_rng(0).uniform(-0.3, 0.3, rate + 77).astype(np.float32)
    frontend = Frontend("fbank", rate, bins)
    expected = lhotse.Fbank(lhotse.FbankConfig(rate, num_filters=bins)).extract(audio, rate)
    streamed = torch.cat(list(FeatureStream(frontend, rate).over(np.array_split(audio, 7))))
    for features in (frontend(audio, rate), streamed):
        np.testing.assert_allclose(features, expected, atol=5e-3)
    assert frontend.lengths(np.float64(len(audio) / rate)) == len(expected)


@pytest.mark.parametrize(
    ("rate", "bins", "name"),
    [
        (22050, 80, "sample_rate"),
        (16, 80, "sample_rate"),
        (8000, 128, "mel_bins"),
        (8000, 0, "mel"),
    ],
)
def test_features_that_cannot_be_made_are_refused(rate, bins, name):
    with pytest.raises(UserError, match=name):
        Frontend("fbank", rate, bins)


def test_default_gains_cover_quiet_and_loud_recordings():
    rng = np.random.default_rng(0)
    gains = [draw_gain(AugmentConfig(), rng) for _ in range(200)]
    assert -35 <= min(gains) < -30 < 10 < max(gains) <= 15


def test_level_normalisation_leaves_a_quarter_of_a_gain_and_all_of_the_shape():
    features, deviation = torch.randn(2, 9, 40), torch.full((40,), 1 / 0.6)
    plain, louder = (normalize_level(features + gain, deviation) for gain in (0, 4))
    torch.testing.assert_close(louder, plain + 1)
    torch.testing.assert_close(plain.diff(), features.diff())
    torch.testing.assert_close(normalize_level(features[0, 3], deviation), plain[0, 3])
