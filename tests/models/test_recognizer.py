import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch

import mctrain
from mctrain.config.compose import load_config
from mctrain.errors import UserError
from mctrain.models.checkpoint import pack, read_checkpoint, unpack, write_checkpoint
from mctrain.models.conformer_layers import SelfAttention
from mctrain.models.conformer_masks import AttentionMask, rotary_angles
from mctrain.models.recognizer import Recognizer
from mctrain.models.wav2vec2 import Wav2Vec2Config
from mctrain.prepare.setup import Setup


@pytest.fixture(scope="module")
def model(tiny):
    torch.manual_seed(0)
    return Recognizer(
        Setup.prepare(load_config([*tiny, "encoder.layers=3", "encoder.half_rate_layers=1"])).spec
    ).eval()


@pytest.mark.parametrize("length", [0, 3, 4, 7, 41, 42, 43, 100])
def test_output_depends_on_neither_batch_nor_padding(model, length):
    inputs = torch.randn(2, 203, 80, generator=torch.Generator().manual_seed(length))
    inputs[0, length:] = 100
    together, lengths = model(inputs, torch.tensor([length, 203]))
    alone, _ = model(inputs[:1, :length], torch.tensor([length]))
    assert lengths.tolist() == [length // 4, 50]
    assert together.isfinite().all()
    torch.testing.assert_close(
        together[0, : length // 4], alone[0, : length // 4], atol=1e-4, rtol=0
    )


def test_attention_sees_distances_and_not_positions():
    torch.manual_seed(0)
    attention, x, valid = SelfAttention(32, 2), torch.randn(1, 9, 32), torch.ones(1, 9, dtype=bool)
    near, moved, apart = (
        attention(x, AttentionMask(valid, valid[:, None, None], rotary_angles(frames, 16)))
        for frames in (torch.arange(9), torch.arange(9) + 100, torch.arange(9) * 3)
    )
    torch.testing.assert_close(near, moved, atol=1e-5, rtol=0)
    assert not torch.allclose(near, apart, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "millions"), [("tiny", 0.2), ("small", 2), ("medium", 20), ("large", 75)]
)
def test_presets_have_their_stated_sizes(tiny, size, millions):
    with torch.device("meta"):
        encoder = load_config([*tiny[:2], f"encoder={size}"]).encoder.build(80)
    assert sum(p.numel() for p in encoder.parameters()) / 1e6 == pytest.approx(millions, rel=0.2)


def test_the_first_context_is_that_of_deployed_runtimes(model):
    predictor = model.head("digits").output().predictor
    assert predictor.contexts(torch.tensor([[5, 6]])).tolist() == [[[-1, 0], [0, 5], [5, 6]]]
    assert not torch.equal(predictor(torch.tensor([-1, 0])), predictor(torch.tensor([0, 0])))


def test_a_checkpoint_is_the_whole_model(model, tmp_path):
    write_checkpoint(pack(model, {}), tmp_path / "model.ckpt")
    loaded = unpack(torch.load(tmp_path / "model.ckpt", weights_only=True), tmp_path)
    assert loaded.spec == model.spec
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_failed_save_leaves_the_old_checkpoint(model, tmp_path):
    path = tmp_path / "model.ckpt"
    write_checkpoint(pack(model, {}), path)
    with pytest.raises(AttributeError):
        write_checkpoint({"weights": torch.ones(9), "unsaveable": lambda: 0}, path)
    assert unpack(read_checkpoint(tmp_path), tmp_path).spec == model.spec
    assert list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused_with_the_reason(model, tmp_path):
    path = tmp_path / "x.ckpt"
    for content, reason in [
        ({"w": 1}, "not an mctrain"),
        ({"mctrain_format": 99}, "newer"),
        ({"mctrain_format": 1}, "has no spec"),
    ]:
        torch.save(content, path)
        with pytest.raises(UserError, match=reason):
            read_checkpoint(path)
    write_checkpoint(pack(model, {}), path)
    for size in (5000, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(UserError, match="cut short"):
            read_checkpoint(path)


@pytest.mark.parametrize(
    ("place", "field"),
    [
        ((), "new"),
        (("encoder",), "new"),
        (("encoder",), "kind"),
        (("heads", 0, "transducer"), "variant"),
        (("heads", 1, "transducer"), "new"),
    ],
)
def test_what_a_later_version_added_is_never_passed_over(model, tmp_path, place, field):
    checkpoint = pack(model, {})
    reduce(getitem, place, checkpoint["spec"])[field] = "new"
    torch.save(checkpoint, tmp_path / "x.ckpt")
    with pytest.raises(UserError, match=r"x\.ckpt.*\bnew\b.*newer"):
        mctrain.load(tmp_path / "x.ckpt")


def test_weights_that_do_not_fit_are_refused_by_name(model, tmp_path):
    checkpoint = pack(model, {})
    del checkpoint["weights"]["input_std"]
    torch.save(checkpoint, tmp_path / "x.ckpt")
    with pytest.raises(UserError, match=r"x\.ckpt.*input_std.*damaged"):
        mctrain.load(tmp_path / "x.ckpt")


def test_loading_runs_nothing_that_the_file_names(model, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save(pack(model, {}) | {"extra": Touch()}, tmp_path / "x.ckpt")
    with pytest.raises(UserError, match="not an mctrain"):
        mctrain.load(tmp_path / "x.ckpt")
    assert not (tmp_path / "touched").exists()
    torch.load(tmp_path / "x.ckpt", weights_only=False)
    assert (tmp_path / "touched").exists()


def test_a_checkpoint_with_zeroed_bytes_is_refused(model, tmp_path):
    write_checkpoint(pack(model, {}), path := tmp_path / "x.ckpt")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(512)
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"x\.ckpt is damaged"):
        mctrain.load(path)


def test_what_could_not_be_loaded_is_not_saved(model, tmp_path):
    with pytest.raises(UserError, match="would hold pathlib"):
        write_checkpoint(pack(model, {}) | {"callbacks": tmp_path}, tmp_path / "x.ckpt")
    assert not list(tmp_path.iterdir())


def test_a_stored_architecture_cannot_choose_code():
    named = {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "own/kernel"}
    stored = {"model_type": "wav2vec2", "num_hidden_layers": 1, **named}
    with torch.device("meta"):
        config = Wav2Vec2Config("x", json.dumps(stored)).build(80).network.config
    assert (config.num_hidden_layers, config._attn_implementation) == (1, "sdpa")
    assert not hasattr(config, "auto_map")
    with pytest.raises(UserError, match="is a bert model"):
        Wav2Vec2Config("x", json.dumps(stored | {"model_type": "bert"})).build(80)


def test_a_stored_checkpoint_of_format_1_transcribes_and_aligns(speech):
    model = mctrain.load(Path(__file__).with_name("format1.ckpt"))
    cut = json.loads(speech["commands"].read_text().splitlines()[0])
    found = model.transcribe(speech["commands"].with_name(f"{cut['id']}.wav"))
    [supervision] = cut["supervisions"]
    assert found.text == supervision["text"]
    starts = [start for _, start, _ in supervision["alignment"]["word"]]
    assert [word.start for word in found.words] == pytest.approx(starts, abs=0.06)
