"""Makes a sentencepiece model of a pretrained model's vocabulary, and finds its text rules."""

import re
from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import (  # type: ignore[attr-defined]
    ModelProto,
    TrainerSpec,
)
from torch import Tensor

from mctrain.errors import UserError
from mctrain.text import WORD_MARK
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import BLANK_PIECE, Tokenizer

_TAG = re.compile(r"<.+>|\[.+\]")  # such as <|nospeech|>, which spells nothing
_Piece = ModelProto.SentencePiece


def blank_first(rows: Any, blank: int) -> Any:
    """A list or a tensor, by token id, in our order of ids."""
    order = [blank, *range(blank), *range(blank + 1, len(rows))]
    return rows[order] if isinstance(rows, Tensor) else [rows[n] for n in order]


def word_pieces(stored: dict[str, Any], size: int, blank: int) -> bytes:
    """From a `tokenizer.json` that was itself made from a sentencepiece model."""
    model, added = stored["model"], {t["content"]: t["id"] for t in stored["added_tokens"]}
    proto = ModelProto()
    if model["type"] == "BPE":  # sentencepiece first merges the pair whose result scores highest
        results = ["".join(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]
        scores = {piece: -rank for rank, piece in enumerate(dict.fromkeys(results))}
        ids, unknown = model["vocab"], model["unk_token"]
        proto.trainer_spec.model_type = TrainerSpec.BPE
    elif model["type"] == "Unigram":
        scores = dict(model["vocab"])
        ids, unknown = {p: n for n, p in enumerate(scores)}, model["vocab"][model["unk_id"]][0]
    else:
        raise UserError(f"its tokenizer is a {model['type']}, and not BPE or Unigram.")
    normalizer = stored["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            proto.normalizer_spec.precompiled_charsmap = b64decode(table)
    for piece in _in_our_order(ids | added, size, blank):
        kind = _kind(piece, unknown, _Piece.USER_DEFINED if piece in added else _Piece.NORMAL)
        proto.pieces.add(piece=piece, score=scores.get(piece, -len(scores)), type=kind)
    return proto.SerializeToString()


def characters(ids: dict[str, int], size: int, blank: int, space: str, unknown: str) -> bytes:
    """From a `vocab.json` of characters, in which `space` comes after each word."""
    proto = ModelProto()
    proto.trainer_spec.model_type = TrainerSpec.CHAR
    proto.trainer_spec.treat_whitespace_as_suffix = True
    for piece in _in_our_order(ids, size, blank):
        spelling = WORD_MARK if piece in (space, " ") else piece
        proto.pieces.add(piece=spelling, type=_kind(piece, unknown, _Piece.NORMAL))
    return proto.SerializeToString()


def text_rules(tokenizer: bytes) -> TextRules:
    """The rules that leave as they are the texts that a tokenizer can write."""
    alphabet = Tokenizer(tokenizer).alphabet
    has_upper, has_lower = any(map(str.isupper, alphabet)), any(map(str.islower, alphabet))
    return TextRules(
        case="keep" if has_upper == has_lower else "upper" if has_upper else "lower",
        punctuation="keep" if alphabet & set(",。") else "drop",
    )


def _in_our_order(ids: dict[str, int], size: int, blank: int) -> Sequence[str]:
    pieces = {number: piece for piece, number in ids.items()} | {blank: BLANK_PIECE}
    if missing := set(range(size)) - pieces.keys():
        raise UserError(f"its tokenizer has no token {min(missing)}, though the model has {size}.")
    return blank_first([pieces[number] for number in range(size)], blank)


def _kind(piece: str, unknown: str, otherwise: int) -> int:
    if piece == unknown:
        return _Piece.UNKNOWN
    return _Piece.CONTROL if _TAG.fullmatch(piece) else otherwise
