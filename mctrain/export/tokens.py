"""A tokenizer as the two tables that sherpa-onnx reads: `tokens.txt` and `bpe.vocab`."""

from itertools import pairwise

from sentencepiece import SentencePieceProcessor

from mctrain.text import WORD_MARK
from mctrain.text.tokenizer import Tokenizer

_BYTE_LEVEL_TOP = 0xC6  # the highest byte in a table of byte-level BPE
_DROPPED_BY_CTC = "SIL"  # as a silence token, though it is also a piece of FOSSIL


def token_table(tokenizer: Tokenizer, is_ctc: bool, blank_last: bool = False) -> list[str]:
    """The lines of `tokens.txt`. Ids beyond the vocabulary are never emitted."""
    symbols = list(tokenizer.pieces)
    symbols[tokenizer.unknown] = "<unk>"
    # Letters such as Ə would make the runtime decode the text as byte-level BPE.
    needs_higher = max("".join(symbols).replace(WORD_MARK, "").encode()) == _BYTE_LEVEL_TOP
    if blank_last:  # as in NeMo's transducers, whose table may have no further line
        symbols[tokenizer.unknown] += "\ufffd" * needs_higher
        symbols.append(symbols.pop(0))
    lines = [f"{symbol} {number}" for number, symbol in enumerate(symbols)]
    if needs_higher and not blank_last:
        lines.append(f"\ufffd {len(lines)}")
    if is_ctc and _DROPPED_BY_CTC in symbols:
        # The runtime drops the id of the first such line, and spells that of the second.
        lines.insert(0, f"{_DROPPED_BY_CTC} {len(lines)}")
    return lines


def hotword_vocabulary(tokenizer: Tokenizer) -> list[str]:
    """The lines of `bpe.vocab`: each piece and its score."""
    return [f"{piece}\t{score:.9g}" for piece, score in piece_scores(tokenizer).items()]


def piece_scores(tokenizer: Tokenizer) -> dict[str, float]:
    """Scores whose best total splits a word as `tokenizer` does.

    The runtime splits a hotword as a unigram model would, and boosts only those very pieces. BPE
    instead merges pairs in order of rank. So a piece of BPE scores the sum of the merges that make
    it, and an earlier merge is worth far more than a later one.
    """
    processor = SentencePieceProcessor(model_proto=tokenizer.model)
    ids = (n for n in range(len(processor)) if not processor.is_control(n))
    scores = {processor.id_to_piece(n): processor.get_score(n) for n in ids}
    if not all(score.is_integer() for score in scores.values()):
        return scores  # log-probabilities already, and not BPE's negated ranks
    last_rank = max(1, *(-score for piece, score in scores.items() if len(piece) > 1))

    def merges_worth(piece: str) -> float:
        parts, worth = list(piece), 0.0
        while pairs := [
            (-scores[left + right], n)
            for n, (left, right) in enumerate(pairwise(parts))
            if left + right in scores
        ]:
            rank, n = min(pairs)
            parts[n : n + 2] = [parts[n] + parts[n + 1]]
            worth += (rank / last_rank + 0.05) ** -4  # as steep as sums in float32 can bear
        return worth

    return {piece: merges_worth(piece) for piece in scores}
