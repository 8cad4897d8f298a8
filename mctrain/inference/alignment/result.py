"""What aligning gives: tokens and words with their times, in seconds from the audio's start."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self
from unicodedata import category

import numpy as np

from mctrain.decoding.hypothesis import Word
from mctrain.inference.alignment.transcript import spoken_text
from mctrain.text import WORD_MARK
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import split_units

if TYPE_CHECKING:
    from mctrain.lattice import TokenPath


@dataclass(frozen=True)
class Token:
    token: str
    id: int
    position: int  # in the text
    frame: int  # of the encoder
    start: float
    end: float
    log_prob: float | None  # None for the unknown token, which stands for any speech
    posterior: float  # the share of the transcript's paths that agree


@dataclass(frozen=True)
class Alignment:
    # How well the text fits: the log-probability of the path's least likely step. None if the head
    # can spell none of the words.
    score: float | None
    log_prob: float  # of the whole path
    words: tuple[Word, ...]
    tokens: tuple[Token, ...]

    @classmethod
    def along(
        cls,
        path: "TokenPath",
        ids: Sequence[int],
        tokenizer: Tokenizer,
        frame_seconds: float,
        seconds: float,
    ) -> Self:
        """The alignment of the tokens `ids` on `path`, with the words as the tokens spell them.

        `frame_seconds` is the length of an encoder frame. No time is past `seconds`.
        """
        # Tokens that start on one frame share it equally.
        first, after = path.frames.searchsorted([path.frames, path.frames + 1])
        place, sharing = np.arange(len(ids)) - first, after - first
        ends = np.where(
            place + 1 == sharing, path.last_frames + 1, path.frames + (place + 1) / sharing
        )
        times = np.stack([path.frames + place / sharing, ends]) * frame_seconds
        times = times.clip(max=math.floor(seconds * 1e4) / 1e4)
        figures = np.vstack([times, path.log_probs, path.posteriors]).round(4).tolist()
        pairs = zip(ids, figures[2], strict=True)
        figures[2] = [None if token == tokenizer.unknown else value for token, value in pairs]
        pieces = [tokenizer.pieces[token] for token in ids]
        tokens = tuple(map(Token, pieces, ids, range(len(ids)), path.frames.tolist(), *figures))
        words: list[Word] = []
        mark = tokenizer.closing_mark
        for units, span in tokenizer.units(ids):
            first, stop = span.start, span.stop
            if mark:  # it is timed as if it opened the next word
                first -= first > 0 and ids[first - 1] == mark
                stop -= ids[stop - 1] == mark
            # A mark is not spoken, and may be emitted anywhere in the pause after its word.
            spoken = [token for token in tokens[span] if not _is_punctuation(token.token)]
            while stop - 1 > span.start and spoken and _is_punctuation(tokens[stop - 1].token):
                stop -= 1
            start, end = _start(tokens, first), _end(tokens, stop)
            step = (end - start) / len(units)  # characters of one token share its time
            edges = [start, *(round(start + n * step, 4) for n in range(1, len(units))), end]
            confidence = _product(
                None if t.log_prob is None else math.exp(t.log_prob) for t in spoken or tokens[span]
            )
            words += (Word(u, edges[n], edges[n + 1], confidence) for n, u in enumerate(units))
        return cls(round(path.worst_step, 4), round(path.score, 4), tuple(words), tokens)

    def as_written(self, text: str, rules: TextRules) -> Self:
        """With the words as `text` has them. One that `rules` split, as `T-shirt`, is whole."""
        written = split_units(text)
        if written == [word.word for word in self.words]:
            return self
        counts = [len(split_units(spoken_text(word, rules))) for word in written]
        if sum(counts) != len(self.words):
            return self
        words = []
        for word, (first, stop) in zip(written, pairwise([0, *accumulate(counts)]), strict=True):
            if parts := self.words[first:stop]:
                confidence = _product(part.confidence for part in parts)
                words.append(Word(word, parts[0].start, parts[-1].end, confidence))
        return replace(self, words=tuple(words))

    def plain(self) -> dict[str, Any]:
        """For JSON."""
        return vars(self) | {
            name: list(map(vars, getattr(self, name))) for name in ("words", "tokens")
        }


def _product(probabilities: Iterable[float | None]) -> float | None:
    product = 1.0
    for probability in probabilities:
        if probability is None:
            return None
        product *= probability
    return round(product, 4)


def _is_punctuation(piece: str) -> bool:
    return all(category(char)[0] == "P" and char not in "%&@#" for char in piece)


def _start(tokens: Sequence[Token], first: int) -> float:
    """A word mark by itself is not spoken. Its time goes to the words that it touches."""
    mark = tokens[first]
    if mark.token != WORD_MARK:
        return mark.start
    if mark.end < tokens[first + 1].start:
        return tokens[first + 1].start
    return _middle(mark) if first and tokens[first - 1].end == mark.start else mark.start


def _end(tokens: Sequence[Token], stop: int) -> float:
    last, *following = tokens[stop - 1 : stop + 2]
    if not following or following[0].token != WORD_MARK or following[0].start > last.end:
        return last.end
    mark = following[0]
    return _middle(mark) if following[-1].start == mark.end else mark.end


def _middle(token: Token) -> float:
    return round((token.start + token.end) / 2, 4)
