"""A batch's features, as a device computes them, have the values of the CPU's."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import torch

from mctrain.features.audio_rows import AudioRow
from mctrain.features.augment import AugmentConfig, Masks
from mctrain.features.effects import NoiseDraw
from mctrain.features.fbank import SILENCE, bin_pitches
from mctrain.features.frontend import Frontend
from mctrain.features.pending import PendingFeatures, row_frames
from mctrain.features.stored_rows import StoredRow, to_bytes, to_codes

FRONTEND = Frontend()
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
LONG = 10**6


def sound(rng, count, rate=16000):
    """Bursts of a falling spectrum with a few peaks, over a quiet background."""
    hiss = rng.normal(0, 0.01, count)
    for hertz in (500, 1500, 2500):
        hiss += 3 * scipy.signal.lfilter(*scipy.signal.iirpeak(hertz, 4, rate), hiss)
    return (hiss * (1.01 + np.sin(np.arange(count) * 9 / rate)) / 2).astype(np.float32)


def room(rng, count):
    return np.append(1, rng.normal(0, 0.1, count) * np.geomspace(1, 1e-3, count)).astype("f4")


def random_row(rng, rates=(8000, 16000, 16000, 44100)):
    rate = int(rng.choice(rates))
    count = int(rate * rng.choice([0.012, 0.03, rng.uniform(0.1, 1.3), rng.uniform(0.1, 1.3)]))
    noise = NoiseDraw(rng.normal(0, 1, count).astype("f4"), rng.uniform(0, 20))
    return AudioRow(
        sound(rng, count, rate),
        rate,
        max_frames=int(rng.choice([LONG, 40])),
        gain=rng.uniform(-20, 10),
        response=room(rng, rate // 4) if rng.random() < 0.3 else None,
        noise=noise if rng.random() < 0.5 else None,
        speed=rng.choice([0.5, 0.9, 0.97, 1.0, 1.1, 2.0]),
        is_narrow=rng.random() < 0.25,
    )


def on_cpu(row, frontend=FRONTEND):
    return frontend(row.augmented(frontend.sample_rate), frontend.sample_rate)[: row.max_frames]


def pending(rows, masks=(), frontend=FRONTEND, spare=0):
    rows = [row.for_device(frontend) if isinstance(row, AudioRow) else row for row in rows]
    lengths = np.array([row_frames(row, frontend) for row in rows])
    return PendingFeatures.of(rows, lengths, masks, int(lengths.max()) + spare, frontend)


def computed(rows, device="cpu", **options):
    features = pickle.loads(pickle.dumps(pending(rows, **options)))
    features = features.pin_memory() if device == "cuda" else features
    return [values.cpu() for values in features.compute(torch.device(device))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("seed", "frontend"),
    [(0, FRONTEND), (1, FRONTEND), (2, Frontend("fbank", 8000, 40)), (3, Frontend("fbank", 44100))],
)
def test_any_mix_of_rates_speeds_and_effects_gives_the_cpus_values(seed, frontend, device):
    rng = np.random.default_rng(seed)
    rows = [random_row(rng) for _ in range(24)]
    expected = [on_cpu(row, frontend) for row in rows]
    rows[3] = expected[3].numpy()
    rows[7] = StoredRow(to_codes(expected[7].numpy()), LONG).retimed()
    features, loudness = computed(rows, device, frontend=frontend, spare=seed)
    for row, ours, theirs, loud in zip(rows, features, expected, loudness, strict=True):
        assert not ours[len(theirs) :].any()
        assert not loud[len(theirs) :].any()
        # soxr works in stages, and drops what an early stage rings outside the audio.
        inner = slice(None)
        if isinstance(row, AudioRow) and row.is_narrow:
            inner = slice(2, max(2, len(theirs) - 2))
        elif isinstance(row, AudioRow) and row.rate * row.speed != frontend.sample_rate:
            inner = slice(2, None)
        floor = theirs.max(dim=1, keepdim=True).values - 16 if len(theirs) else 0  # 70 dB down
        ours, whole = ours[: len(theirs)].clamp(min=floor), theirs.clamp(min=floor)
        torch.testing.assert_close(ours[inner], whole[inner], atol=0.002, rtol=0)
        torch.testing.assert_close(
            loud[: len(theirs)][inner], frontend.loudness(theirs)[inner], atol=0.05, rtol=0
        )


def test_reverberation_is_a_convolution_that_keeps_length_and_power():
    rng = np.random.default_rng(0)
    dry, response = sound(rng, 40001), room(rng, 15999)
    expected = np.convolve(dry.astype(float), response)[: len(dry)]
    wet = AudioRow(dry, 16000, LONG, response=response).augmented(16000)
    np.testing.assert_allclose(
        wet, expected * np.sqrt(dry @ dry / (expected @ expected)), atol=1e-4
    )


def test_narrow_band_keeps_the_telephone_band_and_nothing_over_4_khz():
    row = AudioRow(sound(np.random.default_rng(0), 16000), 16000, LONG)
    stored = StoredRow(to_codes(on_cpu(row).numpy()), LONG, is_narrow=True).retimed()
    wide, *narrow = computed([row, replace(row, is_narrow=True), stored])[0][:, 5:-5]
    pitches = bin_pitches(16000, 80)
    for features in narrow:
        assert (features - wide)[:, (pitches > 300) & (pitches < 3400)].abs().max() < 0.02
        assert (features - wide)[:, pitches > 4300].mean() < -8


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_a_speed_in_the_feature_domain_moves_pitch_and_time_as_in_the_audio(speed):
    row = AudioRow(sound(np.random.default_rng(0), 160000), 16000, LONG)
    expected, plain = on_cpu(replace(row, speed=speed, gain=-6)), on_cpu(row)
    stored = StoredRow(to_bytes(plain.numpy()), len(expected), speed=speed, gain=-6).retimed()
    [features] = computed([stored])[0]
    spectrum_error = (features - expected).mean(dim=0)[:72].abs()
    assert spectrum_error.max() < 0.3
    unwarped = plain.mean(dim=0) - 0.6 * np.log(10) - expected.mean(dim=0)
    assert spectrum_error.mean() < unwarped.abs().mean() / 4
    assert (features - expected)[:, :72].mean(dim=1).abs().mean() < 0.2


def test_a_byte_holds_a_value_to_within_a_sixteenth_from_silence_to_full_scale():
    loudest = np.sin(np.arange(8000) * 2.8).astype(np.float32)
    features = FRONTEND(np.concatenate([0 * loudest, loudest, loudest / 1000]), 16000)
    [restored] = computed([StoredRow(to_bytes(features.numpy()), LONG).retimed()])[0]
    assert (restored - features).abs().max() <= 1 / 16 + 1e-5
    [louder] = computed([StoredRow(to_bytes(features.numpy()), LONG, gain=10).retimed()])[0]
    assert (louder[:45] == SILENCE).all()


def test_masks_hide_each_rows_own_spans_behind_its_own_means():
    rng = np.random.default_rng(0)
    rows = [rng.normal(-5, 3, (frames, 80)).astype(np.float32) for frames in (300, 0, 77)]
    masks = [Masks.draw(len(row), 80, AugmentConfig(), rng) for row in rows]
    features, loudness = computed(rows, masks=masks)
    assert torch.equal(loudness, computed(rows)[1])
    for ours, row, mask in zip(features[::2], rows[::2], masks[::2], strict=True):
        expected, means = row.copy(), row.mean(axis=0)
        for band in mask.bands:
            expected[:, band] = means[band]
        for span in mask.spans:
            expected[span] = means
        assert (expected != row).any()
        np.testing.assert_allclose(ours, np.pad(expected, ((0, 300 - len(row)), (0, 0))), atol=1e-4)


@pytest.mark.parametrize("setting", ["high", "medium", "tf32"])
def test_tf32_is_off_meanwhile_and_then_as_the_user_set_it(monkeypatch, setting):
    matmul, seen, bmm = torch.backends.cuda.matmul, [], torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda *a: seen.append(matmul.allow_tf32) or bmm(*a))
    try:
        if setting == "tf32":
            matmul.fp32_precision = setting
        else:
            torch.set_float32_matmul_precision(setting)
        computed([AudioRow(np.ones(800, np.float32), 16000, LONG)])
        assert (seen, matmul.fp32_precision) == ([False], "tf32")
        assert setting == "tf32" or torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")


def usual_rows(kind, count, rng):
    """As by default, with noise too."""
    for n in range(count):
        samples, speed = sound(rng, int(rng.integers(8000, 16000))), (0.9, 1.0, 1.1)[n % 3]
        values = samples if kind == "audio" else to_bytes(FRONTEND(samples, 16000).numpy())
        noise = NoiseDraw(values[::-1], 10) if n % 2 else None
        if kind == "audio":
            yield AudioRow(samples, 16000, LONG, noise=noise, speed=speed)
        else:
            yield StoredRow(values, 50, noise, speed).retimed()


@pytest.mark.parametrize(("kind", "limit"), [("audio", 44), ("cache", 39)])
def test_launches_are_few_whatever_the_rows_and_nothing_waits(kind, limit):
    counting = pytest.importorskip("tests.kernels.counting").counting
    rng, launches = np.random.default_rng(0), []
    for count in (3, 3, 30):  # the first batch also sends the filters
        rows = list(usual_rows(kind, count, rng))
        features = pending(rows, [Masks.draw(50, 80, AugmentConfig(), rng) for _ in rows])
        with counting() as counts:
            features.compute(torch.device("meta"))
        assert not counts.waits
        launches.append(len(counts.launches))
    assert launches[1] == launches[2] <= limit


def test_all_effects_together_wait_for_nothing_and_need_few_fft_plans(monkeypatch):
    counting = pytest.importorskip("tests.kernels.counting").counting
    rng, shapes, rfft = np.random.default_rng(0), set(), torch.fft.rfft
    batches = [
        pending([*(random_row(rng, [16000]) for _ in range(12)), *usual_rows("cache", 3, rng)])
        for _ in range(12)
    ]
    monkeypatch.setattr(torch.fft, "rfft", lambda x: shapes.add(x.shape) or rfft(x))
    for features in batches:
        with counting() as counts:
            features.compute(torch.device("meta"))
        assert not counts.waits
        assert len(counts.launches) <= 90
    assert {size for _, size in shapes} == {512, 32768}
    assert all(count.bit_count() == 1 for count, _ in shapes)
