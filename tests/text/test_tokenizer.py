import io
import pickle

import pytest
import sentencepiece

from mctrain.errors import UserError
from mctrain.text import BLANK
from mctrain.text.tokenizer import Tokenizer, TokenizerConfig, train_tokenizer

TEXTS = ["THE CAT SAT ON THE MAT", "DON'T SIT THERE", "नमस्ते दुनिया", "你好世界"] * 50


def foreign_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


@pytest.mark.parametrize("kind", ["bpe", "characters"])
@pytest.mark.parametrize("size", [1, 45, 5000])
def test_training_text_survives_at_any_size(kind, size):
    texts = [*TEXTS, "Ω"]
    tokenizer = pickle.loads(pickle.dumps(train_tokenizer(texts, TokenizerConfig(kind, size))))
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts


def test_size_is_a_ceiling_and_little_text_gets_few_pieces():
    assert train_tokenizer(TEXTS, TokenizerConfig(size=40)).size == 40
    assert train_tokenizer(["YES", "NO"], TokenizerConfig(size=500)).size == len("YESNO") + 3


def test_characters_are_one_token_each():
    tokenizer = train_tokenizer(TEXTS, TokenizerConfig("characters"))
    assert len(tokenizer.encode("THE CAT")) == len(" THE CAT")


def test_text_never_encodes_to_blank():
    icefall = {"user_defined_symbols": ["<blk>"], "unk_id": 1, "bos_id": -1, "eos_id": -1}
    for model in (foreign_model(**icefall), foreign_model()):
        tokenizer = Tokenizer(model)
        ids = tokenizer.encode("<blk> THE <unk> ß")
        assert BLANK not in ids
        assert tokenizer.unknown in ids
        assert max(ids) < tokenizer.size


def test_a_model_without_blank_has_its_ids_moved_up():
    model = foreign_model()
    ids = sentencepiece.SentencePieceProcessor(model_proto=model).encode(TEXTS[0])
    assert Tokenizer(model).encode(TEXTS[0]) == [i + 1 for i in ids]
    assert Tokenizer(model).decode([i + 1 for i in ids]) == TEXTS[0]


@pytest.mark.parametrize("content", [b"", b"not a model", None])
def test_an_unusable_file_is_named(tmp_path, content):
    path = tmp_path / "bpe.model"
    path.write_bytes(foreign_model(add_dummy_prefix=False) if content is None else content)
    with pytest.raises(UserError, match=r"bpe\.model"):
        Tokenizer.from_file(path)


def test_the_mark_can_follow_each_word_of_characters():
    tokenizer = train_tokenizer(["XB C"], TokenizerConfig("characters"), marks_ends=True)
    ids = tokenizer.encode("XB C")
    assert "".join(tokenizer.pieces[token] for token in ids) == "XB▁C▁"
    assert tokenizer.closing_mark == ids[-1]
    assert tokenizer.decode(ids) == "XB C"
    assert [units for units, _ in tokenizer.units(ids)] == [["XB"], ["C"]]
    assert train_tokenizer(["XB C"], TokenizerConfig("bpe"), marks_ends=True).closing_mark is None
