"""The search that the settings choose for a head."""

from os import PathLike
from pathlib import Path

from torch import Tensor

from mctrain.decoding.beam import beam_search
from mctrain.decoding.greedy import best_path, greedy
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.scorers import Scorer
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.files import numbered_lines
from mctrain.models.head import Head
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK


class Search:
    """Decodes the encoder's output with one output of `head`, as `config` says."""

    def __init__(self, head: Head, config: SearchConfig) -> None:
        self.head, self.config, self.output = head, config, head.output(config.output)
        is_wider = config.beam not in (1, SearchConfig.beam)
        has_beam = isinstance(self.output, Transducer) or self.output.is_plain
        if not has_beam and (config.lm or config.phrases or config.n_best > 1 or is_wider):
            raise UserError(
                "an LF-MMI output or another topology than standard is decoded by its exact best "
                "path, which takes no beam, language model, phrases or n-best."
            )
        self.scorers = _scorers(head, config)
        self._uses_beam = has_beam and (config.beam > 1 or bool(self.scorers))

    def __call__(self, encoded: Tensor, lengths: Tensor) -> list[Hypothesis]:
        """Decode (B, T, D). No result holds `<unk>`."""
        output, unknown = self.output, self.head.tokenizer.unknown
        encoded, penalty = encoded[:, : int(lengths.max())], self.config.blank_penalty
        if not lengths.any():
            return [Hypothesis("", ()) for _ in encoded]
        if self._uses_beam:
            options = self.config.beam, unknown, self.scorers, penalty
            beams = beam_search(output, encoded, lengths, *options)
            return list(map(self._best_of, beams))
        if isinstance(output, Transducer):
            emitted, _ = greedy(output, encoded, lengths, unknown, blank_penalty=penalty)
            tokens = [row[row != BLANK].tolist() for row in emitted.cpu()]
        else:
            tokens = best_path(output, encoded, lengths, penalty)
        return [self._spelt([t for t in row if t not in (BLANK, unknown)]) for row in tokens]

    def _best_of(self, beam: list[tuple[list[int], float]]) -> Hypothesis:
        """Two spellings of one text are one entry of the n best."""
        best = self._spelt(*beam[0])
        others: dict[str, Hypothesis] = {}
        for member in beam[1:] if self.config.n_best > 1 else ():
            if (other := self._spelt(*member)).text != best.text:
                others.setdefault(other.text, other)
        alternatives = tuple(others.values())[: self.config.n_best - 1]
        return Hypothesis(best.text, best.tokens, best.score, alternatives)

    def _spelt(self, tokens: list[int], score: float | None = None) -> Hypothesis:
        return Hypothesis(self.head.tokenizer.decode(tokens), tuple(tokens), score)


def _scorers(head: Head, config: SearchConfig) -> list[Scorer]:
    """Their modules are imported only if needed, since numba is slow to load."""
    scorers = []
    if config.lm:
        from mctrain.decoding.scorers.language_model import language_model

        scorers.append(language_model(Path(config.lm), head, config.lm_weight, config.token_bonus))
    if phrases := config.phrases:
        from mctrain.decoding.scorers.hotwords import boosted_phrases

        if isinstance(phrases, str | PathLike):
            phrases = [line for _, line in numbered_lines(Path(phrases))]
        scorers.append(boosted_phrases(phrases, head, config.boost))
    return scorers
