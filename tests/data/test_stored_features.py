"""Stored features stand in for audio only where they have the values of ours."""

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Fbank, FbankConfig

from mctrain.data.batch import Position, Request
from mctrain.data.dataset import BatchDataset
from mctrain.data.noise import Noise, NoiseConfig
from mctrain.data.source import DataConfig
from mctrain.errors import UserError
from mctrain.features.augment import AugmentConfig
from mctrain.features.fbank import SILENCE
from mctrain.features.frontend import Frontend
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer
from tests.data.test_manifests import open_corpus, read


class IntegerScale(Fbank):
    name = "kaldi-fbank"

    def extract(self, samples, sampling_rate):
        return super().extract(32768 * samples, sampling_rate)


@pytest.fixture
def cuts(speech):
    manifest = speech["digits"]
    cuts = CutSet.from_file(manifest).with_recording_path_prefix(manifest.parent)
    return cuts.subset(first=4).to_eager()


def stored(cuts, path, extractor=None):
    cuts = cuts.compute_and_store_features(extractor or Fbank(), path, progress_bar=False)
    return cuts.to_eager()


def saved(cuts, folder):
    CutSet.from_cuts(cuts).to_file(folder / "cuts.jsonl")
    return folder / "cuts.jsonl"


def uses_features(path, frontend=None):
    return open_corpus(path).indexes[0].rows_with_features(frontend or Frontend()).tolist()


@pytest.mark.parametrize(
    "extractor",
    [Fbank(FbankConfig(preemph_coeff=0)), IntegerScale(), Fbank(FbankConfig(high_freq=0))],
    ids=["no pre-emphasis", "16-bit scale", "other mel range"],
)
def test_features_of_other_settings_give_way_to_the_audio(cuts, tmp_path, capsys, extractor):
    good = stored(cuts.subset(first=2), tmp_path / "good")
    path = saved([*good, *stored(cuts.subset(last=2), tmp_path / "bad", extractor)], tmp_path)
    assert uses_features(path) == [True, True, False, False]
    assert "2 cuts" in (said := capsys.readouterr().err)
    assert "other settings than ours, so their audio is used" in said
    for utterance in read(path):
        expected = Frontend()(*utterance.audio())
        torch.testing.assert_close(utterance.load(Frontend()), expected, atol=0.04, rtol=0)


def test_features_of_the_wrong_scale_are_refused_without_audio(cuts, tmp_path):
    path = saved(stored(cuts, tmp_path / "f", IntegerScale()).drop_recordings(), tmp_path)
    with pytest.raises(UserError, match="16-bit scale"):
        read(path)


def test_kaldifeats_features_are_used(cuts, tmp_path):
    first, second, *_ = stored(cuts, tmp_path / "f").drop_recordings()
    path = saved([first, second.pad(duration=8, direction="left")], tmp_path)
    expected = [utterance.load(Frontend()) for utterance in read(path)]
    path.write_text(path.read_text().replace("kaldi-fbank", "kaldifeat-fbank"))
    assert uses_features(path) == [True, True]
    assert all(map(torch.equal, (u.load(Frontend()) for u in read(path)), expected))


def test_features_of_another_shape_serve_a_front_end_of_that_shape(cuts, tmp_path):
    extractor, frontend = Fbank(FbankConfig(8000, num_filters=40)), Frontend("fbank", 8000, 40)
    path = saved(stored(cuts.resample(8000), tmp_path / "f", extractor), tmp_path)
    assert (uses_features(path, frontend), uses_features(path)) == ([True] * 4, [False] * 4)
    assert [read(path)[0].load(f).shape[1] for f in (frontend, Frontend())] == [40, 80]


def training_inputs(utterance, frontend, augment=None, noise=None, seed=0):
    text = {"x": (TextRules(), train_tokenizer(["A"], TokenizerConfig("characters")))}
    request = Request([utterance], position=Position(0, 0, 0, seed))
    batch = BatchDataset(frontend, text, augment, noise)[request]
    assert not batch.skipped
    return batch.inputs[0]


@pytest.mark.parametrize("noise_is_stored", [False, True])
def test_noise_is_mixed_into_stored_features_as_lhotse_mixes_it(cuts, tmp_path, noise_is_stored):
    [cut] = stored(cuts.subset(first=1), tmp_path / "f").drop_recordings()
    hiss = np.random.default_rng(0).normal(0, 0.1, round(cut.duration * 16000))
    soundfile.write(source := tmp_path / "n.wav", hiss, 16000)
    [hiss] = stored(CutSet([lhotse.Recording.from_file(source).to_cut()]), tmp_path / "n")
    if noise_is_stored:
        CutSet([hiss.drop_recording()]).to_file(source := tmp_path / "musan.jsonl")
    noise = Noise.open(NoiseConfig(str(source), 1, 12, 12), DataConfig())
    mixed = training_inputs(read(saved([cut], tmp_path))[0], Frontend(), noise=noise)
    np.testing.assert_allclose(mixed, cut.mix(hiss, snr=12).load_features(), atol=0.04)


@pytest.mark.parametrize("decibels", [-30, 10])
def test_gain_reaches_audio_stored_features_and_waveforms(cuts, tmp_path, decibels):
    [utterance] = read(saved(stored(cuts.subset(first=1), tmp_path / "f"), tmp_path))
    augment = AugmentConfig([1], decibels, decibels, frequency_masks=0, time_mask_share=0)
    samples = utterance.samples() * np.float32(10 ** (decibels / 20))
    for frontend in (Frontend(), Frontend(mel_bins=40), Frontend("waveform")):
        inputs, expected = training_inputs(utterance, frontend, augment), frontend(samples, 16000)
        if frontend == Frontend():  # what lay under the stored features' floor is lost
            expected[utterance.load(frontend) < SILENCE + 0.02] = SILENCE
        tolerance = 0.04 if frontend.kind == "fbank" else 1e-6
        torch.testing.assert_close(inputs, expected, atol=tolerance, rtol=0)
