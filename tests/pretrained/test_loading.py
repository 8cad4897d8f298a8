import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

import mctrain
from mctrain.errors import UserError
from mctrain.models.pretrained.hub import hub_name
from tests.pretrained.tiny_models import KINDS, TEXT, save_wav2vec2, word_pieces


def their_inputs(tiny, samples):
    return tiny.extractor(samples, sampling_rate=16000, return_tensors="pt")


@pytest.mark.parametrize("kind", ["tdt", "ctc"])
@torch.no_grad()
def test_the_encoder_gives_in_any_batch_what_transformers_gives_alone(parakeet, sounds, kind):
    tiny = parakeet(kind)
    rows = [*map(torch.from_numpy, sounds), torch.ones(200)]
    padded = pad_sequence(rows, batch_first=True, padding_value=torch.nan)
    encoded, lengths = mctrain.load(tiny.folder).network(padded, torch.tensor([*map(len, rows)]))
    assert lengths[-1] == 0
    assert encoded.isfinite().all()
    for samples, ours, length in zip(sounds, encoded, lengths, strict=False):
        theirs = tiny.model.encoder(**their_inputs(tiny, samples))
        assert length == theirs.attention_mask.sum()
        expected = theirs.last_hidden_state[0, :length]
        torch.testing.assert_close(ours[:length], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_search_gives_the_words_of_transformers(parakeet, sounds, kind):
    tiny, expected = parakeet(kind), []
    limit = {} if kind == "ctc" else {"max_new_tokens": 300}
    for samples in sounds:
        generated = tiny.model.generate(**their_inputs(tiny, samples), **limit)
        ids = generated[0].unique_consecutive() if kind == "ctc" else generated.sequences[0]
        expected.append(" ".join(tiny.tokenizer.decode(ids.tolist()).split()))
    results = mctrain.load(tiny.folder).transcribe_all(
        sounds, times=False, sample_rate=16000, beam=1, detect_speech=False
    )
    assert [result.text for result in results] == expected
    assert len("".join(expected)) > 20


def test_the_tokenizer_splits_as_the_one_that_it_was_made_from(parakeet):
    head = mctrain.load(parakeet("tdt").folder).network.head(None)
    text = head.rules(f"{TEXT} {TEXT[::-1]}")
    assert text.startswith("Zero one two, three")
    assert head.tokenizer.encode(text) == [n + 1 for n in word_pieces()[0].encode(text)]


def test_a_wav2vec2_model_keeps_its_head(tmp_path, sounds):
    model, processor = save_wav2vec2(tmp_path)
    logits = model(**processor(sounds[0], sampling_rate=16000, return_tensors="pt")).logits
    expected = processor.decode(logits[0].argmax(dim=1)).split()
    loaded = mctrain.load(tmp_path)
    assert (
        loaded.transcribe(sounds[0], sample_rate=16000, beam=1, detect_speech=False).text.split()
        == expected
    )
    assert len(expected) > 2
    words = loaded.align(sounds[0], "one, two", sample_rate=16000).words
    assert len(words) == 2


def test_a_cased_head_aligns_upper_case_as_it_does_lower_case(parakeet, sounds):
    model, text = mctrain.load(parakeet("tdt").folder), "GO LEFT"
    upper, lower = (model.align(sounds[0], x, sample_rate=16000) for x in (text, text.lower()))
    assert [word.word for word in upper.words] == text.split()
    assert upper.tokens == lower.tokens


def test_an_upper_case_arpa_file_is_refused_for_a_cased_head(parakeet, sounds, tmp_path):
    grams = "".join(f"-1\t{word}\n" for word in ("<s>", "</s>", "GO", "LEFT"))
    (path := tmp_path / "lm.arpa").write_text(
        f"\\data\\\nngram 1=4\n\n\\1-grams:\n{grams}\n\\end\\\n"
    )
    with pytest.raises(UserError, match="is in upper case"):
        mctrain.load(parakeet("tdt").folder).transcribe(sounds[0], sample_rate=16000, lm=path)


def test_a_folders_weights_are_an_input_and_are_never_replaced(parakeet, run, tmp_path):
    folder = shutil.copytree(parakeet("ctc").folder, tmp_path / "model")
    before = (weights := folder / "model.safetensors").read_bytes()
    run("average", folder, folder, "--out", weights, "--overwrite", status=2)
    assert weights.read_bytes() == before


def test_the_commands_take_a_folder(parakeet, sounds, speech, run, tmp_path):
    folder = parakeet("ctc").folder
    soundfile.write(tmp_path / "a.wav", sounds[0], 16000)
    assert run("transcribe", folder, tmp_path / "a.wav", "--no-detect-speech").out.strip()
    assert f"name={folder.name} licence=cc-by-4.0" in run("info", folder).out
    results = json.loads(run("eval", folder, "--data", speech["digits"], "--json").out)
    assert results["model"]["path"].endswith("model.safetensors")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("nvidia/parakeet-tdt-0.6b-v3", "nvidia/parakeet-tdt-0.6b-v3"),
        ("hf:someone/asr", "someone/asr"),
        ("hf://someone/asr", "someone/asr"),
        ("someone/asr", None),
        ("runs/parakeet", None),
        ("here/parakeet", None),
        ("there/parakeet.ckpt", None),
        ("a/b/parakeet", None),
        ("../parakeet", None),
        ("/parakeet", None),
        ("parakeet", None),
    ],
)
def test_a_mistyped_path_is_no_hub_name(typed, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here").mkdir()
    assert hub_name(Path(typed)) == name


def test_a_hub_name_fetches_no_code_and_no_pickle(parakeet, tmp_path, monkeypatch):
    snapshot, asked = tmp_path / "0123abc", []
    shutil.copytree(parakeet("ctc").folder, snapshot)

    def download(name, allow_patterns):
        asked.extend(allow_patterns)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    origin = mctrain.load("someone/parakeet-tiny").network.spec.origin
    assert vars(origin) == {
        "name": "someone/parakeet-tiny",
        "licence": "cc-by-4.0",
        "revision": "0123abc",
    }
    assert {Path(pattern).suffix for pattern in asked} == {".json", ".md", ".safetensors"}
    asked.clear()
    (snapshot / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(UserError, match="it is a whisper model"):
        mctrain.load("hf:someone/asr")
    assert "model.safetensors" not in asked


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", None, "only as safetensors"),
        ("model.safetensors", lambda data: data[:-99], "damaged"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", lambda data: data[:99], "not a JSON object"),
        ("config.json", lambda data: data.replace(b"silu", b"gelu"), "hidden_act is gelu"),
        ("config.json", lambda data: data.replace(b'layers": 2', b'layers": 3'), "is missing"),
        ("preprocessor_config.json", lambda data: data.replace(b"160", b"80"), "supports only"),
    ],
)
def test_a_folder_with_a_fault_is_refused_by_name(parakeet, tmp_path, name, change, message):
    folder = shutil.copytree(parakeet("ctc").folder, tmp_path / "model")
    if change:
        (folder / name).write_bytes(change((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(UserError, match=f"{folder}.*{message}"):
        mctrain.load(folder)
