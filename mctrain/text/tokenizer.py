"""Sentencepiece tokenizers, of word pieces or of characters, in which id 0 is blank."""

import io
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, starmap
from pathlib import Path
from typing import Literal, Self

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from mctrain.errors import UserError, require
from mctrain.text import BLANK, WORD_MARK
from mctrain.text.units import is_unspaced, split_units

BLANK_PIECE = "<blk>"
_WORDS_PER_PIECE = 20  # a model cannot learn pieces that it hardly ever sees
_MAX_CACHED_WORDS = 2**18
_MAX_TRAINING_WORDS = 1_000_000  # distinct ones: the commonest are used


@dataclass(frozen=True)
class TokenizerConfig:
    kind: Literal["auto", "bpe", "characters"] = "auto"
    size: int = 500  # at most this many pieces, unless the alphabet alone is larger
    file: str | None = None  # a sentencepiece model to use, in place of training one
    name: str | None = None  # heads that give the same name share one tokenizer

    def __post_init__(self) -> None:
        require(self.size > 0, "size", "positive", self.size)


class _WordCache(dict[str, bytes]):
    """Words recur, so this is several times faster than encoding whole sentences."""

    def __init__(self, encode: Callable[[str], bytes]) -> None:
        self.encode = encode

    def __missing__(self, word: str) -> bytes:
        if len(self) == _MAX_CACHED_WORDS:
            self.clear()
        return self.setdefault(word, self.encode(word))


class Tokenizer:
    """Turns normalised text into ids, which never include blank, and ids into text.

    A sentencepiece model whose first piece is not `<blk>` has its ids moved up by one.
    """

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = processor = SentencePieceProcessor(model_proto=model)
        self._shift = int(processor.id_to_piece(0) != BLANK_PIECE)
        self.size: int = processor.vocab_size() + self._shift
        self.unknown: int = processor.unk_id() + self._shift
        self._word_ids = _WordCache(self._encode_word)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.model,)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            tokenizer = cls(path.read_bytes())
        except (OSError, RuntimeError, IndexError) as error:
            raise UserError(f"{path} is not a readable sentencepiece model: {error}") from error
        if not tokenizer._processor.encode("a", out_type=str)[0].startswith(WORD_MARK):
            raise UserError(f"{path} does not mark where words start. Train with add_dummy_prefix.")
        return tokenizer

    def encode(self, text: str) -> list[int]:
        return array("i", self._packed(text)).tolist()

    def encode_all(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of many texts, one text after another, and how many each has."""
        rows = list(map(self._packed, texts))
        ids = np.frombuffer(b"".join(rows), np.intc)
        return ids, np.array(list(map(len, rows))) // ids.itemsize

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._processor.decode([i - self._shift for i in ids]).split())

    @cached_property
    def pieces(self) -> list[str]:
        pieces = self._processor.id_to_piece(list(range(self._processor.vocab_size())))
        return [BLANK_PIECE] * self._shift + pieces

    @cached_property
    def alphabet(self) -> frozenset[str]:
        """The characters that it can write."""
        return frozenset(piece for piece in self.pieces if len(piece) == 1) - {WORD_MARK}

    @cached_property
    def starts_word(self) -> list[bool]:
        return [piece.startswith(WORD_MARK) for piece in self.pieces]

    @cached_property
    def closing_mark(self) -> int | None:
        """The word mark's id, if it comes after each word and not before."""
        last = self.encode("a")[-1]
        return last if self.pieces[last] == WORD_MARK else None

    def units(self, ids: Sequence[int]) -> Iterator[tuple[list[str], slice]]:
        """The units of text that `ids` spell, with the places of their tokens and word mark.

        Each list has one unit, unless a token spans several characters of a script without spaces.
        An unknown token is a unit by itself.
        """
        shift = self.closing_mark is not None
        breaks = {n + shift for n, token in enumerate(ids) if self.starts_word[token]}
        breaks |= {n + k for n, token in enumerate(ids) if token == self.unknown for k in (0, 1)}
        for span in starmap(slice, pairwise(sorted({0, *breaks, len(ids)}))):
            if is_unspaced(word := self._spelling(ids[span])):
                yield from self._characters(split_units(word), ids, span)
            elif word:
                yield [word], span

    def _characters(
        self, units: list[str], ids: Sequence[int], span: slice
    ) -> Iterator[tuple[list[str], slice]]:
        """Cuts `span` wherever a token and a unit end together."""
        start, first = span.start, 0
        for stop in range(span.start + 1, span.stop):
            text = self._spelling(ids[start:stop])
            last = first + len(split_units(text))
            if first < last < len(units) and text == "".join(units[first:last]):
                yield units[first:last], slice(start, stop)
                start, first = stop, last
        yield units[first:], slice(start, span.stop)

    def _spelling(self, ids: Sequence[int]) -> str:
        return self.decode(ids).replace(" ", "")

    def _packed(self, text: str) -> bytes:
        return b"".join(map(self._word_ids.__getitem__, text.split()))

    def _encode_word(self, word: str) -> bytes:
        ids = (i + self._shift for i in self._processor.encode(word))
        return array("i", [self.unknown if i == BLANK else i for i in ids]).tobytes()


def train_tokenizer(
    texts: Iterable[str], config: TokenizerConfig, marks_ends: bool = False
) -> Tokenizer:
    """Train on normalised texts. Each of their characters gets a piece.

    With `marks_ends`, `auto` means characters, and those have their mark after each word.
    """
    counts = Counter(chain.from_iterable(map(str.split, texts)))
    if not counts:
        raise UserError(
            "there is no training text to make a tokenizer from. Give it a corpus with "
            "transcripts, or let its corpus use another head: corpora.NAME.head=OTHER."
        )
    is_bpe = config.kind == "bpe" or (config.kind == "auto" and not marks_ends)
    alphabet = set(chain.from_iterable(counts))
    smallest = len(alphabet) + 3  # with blank, unknown and the word mark
    bearable = smallest + counts.total() // _WORDS_PER_PIECE
    size = max(smallest, min(config.size, bearable)) if is_bpe else smallest
    words = dict.fromkeys(sorted(alphabet), 1) | dict(counts.most_common(_MAX_TRAINING_WORDS))
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type="bpe" if size > smallest else "char",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        required_chars="".join(sorted(alphabet)),
        normalization_rule_name="identity",
        split_by_unicode_script=False,  # keeps marks and apostrophes with their letters
        treat_whitespace_as_suffix=marks_ends and not is_bpe,
        pad_id=BLANK,
        pad_piece=BLANK_PIECE,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return Tokenizer(model.getvalue())
