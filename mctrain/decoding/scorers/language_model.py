"""From a user's file to the language model that suits it and the head."""

from functools import lru_cache
from itertools import islice
from pathlib import Path

from mctrain.decoding.scorers import Scorer
from mctrain.decoding.scorers.characters import Alphabet, ByCharacter, is_combining
from mctrain.decoding.scorers.fusion import TokenModel, WordModel
from mctrain.decoding.scorers.ngrams import Ngrams, estimate, is_arpa, read_arpa
from mctrain.errors import UserError
from mctrain.files import numbered_lines, stamp
from mctrain.models.head import Head
from mctrain.terminal import say
from mctrain.text import WORD_MARK
from mctrain.text.tokenizer import Tokenizer
from mctrain.text.units import is_unspaced, split_units

_ORDER = 4  # of a model that is estimated from text
_SAMPLE_LINES = 1000  # that show a text's script
_MAX_WORD_TOKENS = 50


def language_model(path: Path, head: Head, weight: float, bonus: float) -> Scorer:
    """From an ARPA file, or else from a text file with a sentence on each line.

    Each of the head's tokens scores `weight` times its log-probability, plus `bonus`.
    """
    return _read(path, stamp(path.absolute()), head, weight, bonus)


@lru_cache(maxsize=1)  # Python users call `transcribe` for each file
def _read(path: Path, version: object, head: Head, weight: float, bonus: float) -> Scorer:
    if not is_arpa(path):
        return _of_text(path, head, weight, bonus)
    ngrams, tokenizer = read_arpa(path), head.tokenizer
    words = [x for x in ngrams.symbols if not (x.startswith("<") and x.endswith(">"))]
    if any(word.startswith(WORD_MARK) for word in words):
        if 2 * len(set(words) & set(tokenizer.pieces)) < len(words):
            raise UserError(f"{path} is of other tokens than those of head {head.name}.")
        return TokenModel(ngrams, tokenizer, weight, bonus)
    lengths = [len(split_units(word)) for word in words if is_unspaced(word)]
    if lengths and 2 * lengths.count(1) > len(lengths):
        alphabet = Alphabet(tokenizer, any(len(x) == 1 and is_combining(x) for x in words))
        spellings = _spellings(path, ngrams, words, head, alphabet)
        return ByCharacter(WordModel(ngrams, spellings, alphabet, weight, 0), alphabet, bonus)
    if lengths:
        say(
            f"{path} has words of several characters, which count only where head {head.name} "
            "writes spaces between them. If it writes none, give a model of characters, or a text."
        )
    spellings = _spellings(path, ngrams, words, head, tokenizer)
    return WordModel(ngrams, spellings, tokenizer, weight, bonus)


def _of_text(path: Path, head: Head, weight: float, bonus: float) -> Scorer:
    sample = [head.rules(line) for _, line in islice(numbered_lines(path), _SAMPLE_LINES)]
    units = [head.tokenizer.encode(unit) for line in sample for unit in split_units(line)]
    strange = sum(head.tokenizer.unknown in row for row in units)
    if not units or 2 * strange > len(units):
        raise UserError(f"{path} has few or no words that head {head.name} can spell.")
    sentences = (head.rules(line) for _, line in numbered_lines(path))
    if 2 * sum(map(is_unspaced, sample)) <= len(sample):
        return TokenModel(
            estimate(sentences, head.tokenizer, _ORDER), head.tokenizer, weight, bonus
        )
    alphabet = Alphabet(head.tokenizer)
    model = TokenModel(estimate(sentences, alphabet, _ORDER), alphabet, weight, 0)
    return ByCharacter(model, alphabet, bonus)


def _spellings(
    path: Path, ngrams: Ngrams, words: list[str], head: Head, tokenizer: Tokenizer | Alphabet
) -> dict[int, list[int]]:
    """Return the tokens of each label that the head can write as one unit. Report the rest."""
    writes_lower_case = any(map(str.islower, head.tokenizer.alphabet))
    if writes_lower_case and head.rules(" ".join(w for w in words if w[0] != "<")).isupper():
        raise UserError(
            f"{path} is in upper case and head {head.name} writes lower case, so hardly a word "
            "would match. Give a language model of text that is written as the head writes it."
        )
    spellings, strange = {}, []
    for word in words:
        tokens = tokenizer.encode(head.rules(word))
        is_one_unit = sum(tokenizer.starts_word[token] for token in tokens) == 1
        if is_one_unit and len(tokens) <= _MAX_WORD_TOKENS and tokenizer.unknown not in tokens:
            spellings[ngrams.label(word)] = tokens
        else:
            strange.append(word)
    if not spellings:
        raise UserError(f"{path} has no word that head {head.name} can spell.")
    if strange:
        say(
            f"Head {head.name} cannot write {len(strange):,} of the {len(words):,} words of "
            f"{path}, such as {strange[0]!r}."
        )
    return spellings
