import json

import numpy as np
import pytest
import soundfile

from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source
from mctrain.errors import UserError
from mctrain.evaluation.scoring_rules import ScoringRules
from mctrain.features.frontend import Frontend
from mctrain.text.rules import TextRules


def audio(path, seconds=1.0, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, int(seconds * rate))
    soundfile.write(path, noise, rate, **options)


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())


def read(path, part=None):
    """Each cut's text and its frames of features."""
    corpus = Corpus.open("x", [Source(str(path), part)], DataConfig())
    return {u.cut.id: (u.text, len(u.load(Frontend()))) for u in corpus.utterances(corpus.rows)}


@pytest.fixture
def librispeech(tmp_path):
    audio(tmp_path / "dev-other/1/2/1-2-0000.flac")
    audio(tmp_path / "dev-other/1/2/1-2-0001.flac", 2)
    lines = "\ufeff1-2-0000 IT'S ONE\r\n\r\n1-2-0001\tTWO\r\n"
    text(tmp_path / "dev-other/1/2/1-2.trans.txt", lines)
    return tmp_path


def test_librispeech_by_its_folder_or_by_its_part(librispeech):
    expected = {"1-2-0000": ("IT'S ONE", 100), "1-2-0001": ("TWO", 200)}
    assert read(librispeech / "dev-other") == read(librispeech, "dev-other") == expected
    with pytest.raises(UserError, match="Did you mean dev-other"):
        read(librispeech, "dev_other")


def test_changed_missing_and_broken_audio_are_noticed(librispeech):
    path = librispeech / "dev-other/1/2/1-2-0001.flac"
    read(librispeech, "dev-other")
    audio(path, 3)
    assert read(librispeech, "dev-other")["1-2-0001"] == ("TWO", 300)
    path.write_bytes(b"")
    with pytest.raises(UserError, match=r"1-2-0001\.flac is not readable"):
        read(librispeech, "dev-other")
    path.unlink()
    with pytest.raises(UserError, match=r"1-2\.trans\.txt, line 3"):
        read(librispeech, "dev-other")


def test_an4_matches_texts_by_id_and_reads_sphere(tmp_path):
    audio(tmp_path / "wav/an4_clstk/fash/an1-fash-b.sph", format="NIST")
    audio(tmp_path / "wav/an4_clstk/fash/an2-fash-b.wav", 2)
    text(
        tmp_path / "etc/an4_train.fileids", "an4_clstk/fash/an2-fash-b\nan4_clstk/fash/an1-fash-b\n"
    )
    text(
        tmp_path / "etc/an4_train.transcription", "<s> YES </s> (an1-fash-b)\nGO ON (an2-fash-b)\n"
    )
    assert read(tmp_path, "train") == {"an1-fash-b": ("YES", 100), "an2-fash-b": ("GO ON", 200)}
    with pytest.raises(UserError, match="has the parts train, test"):
        read(tmp_path)


def test_fsdd_has_its_own_split_and_is_resampled(tmp_path):
    for name in ("7_ann_4", "0_bo_5"):
        audio(tmp_path / f"recordings/{name}.wav", rate=8000)
    assert read(tmp_path, "test") == {"7_ann_4": ("SEVEN", 100)}
    assert read(tmp_path, "train") == {"0_bo_5": ("ZERO", 100)}


def test_gigaspeech_loses_its_tags_and_its_garbage_and_scores_without_fillers(tmp_path):
    audio(tmp_path / "audio/A.opus", 6, format="OGG", subtype="OPUS")
    rows = [("UH A T-SHIRT <COMMA> OK <PERIOD>", "XS"), ("<SIL>", "XS"), ("NO", "DEV")]
    segments = [
        {
            "sid": f"S{i}",
            "begin_time": 2 * i,
            "end_time": 2 * i + 1.5,
            "text_tn": words,
            "subsets": [f"{{{part}}}"],
        }
        for i, (words, part) in enumerate(rows)
    ]
    listing = {"audios": [{"aid": "A", "path": "audio/A.opus", "segments": segments}]}
    text(tmp_path / "GigaSpeech.json", "\ufeff" + json.dumps(listing, indent=1))
    assert read(tmp_path / "GigaSpeech.json", "XS") == {"S0": ("UH A T-SHIRT OK", 150)}
    assert read(tmp_path, "dev") == {"S2": ("NO", 150)}
    corpus = Corpus.open("x", [Source(str(tmp_path), "XS")], DataConfig())
    score = ScoringRules.of(corpus, TextRules()).score("UH A T SHIRT OK", "A UM T SHIRT OK")
    assert (score.errors, score.words) == (0, 4)


def test_an_unknown_layout_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError, match=r"none of the layouts.*LibriSpeech"):
        read(tmp_path)
