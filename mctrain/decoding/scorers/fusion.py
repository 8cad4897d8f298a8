"""Shallow fusion with an n-gram model, of tokens or of units of text."""

import numpy as np
import torch
from torch import Tensor

from mctrain.decoding.scorers import Scorer, of_tokens
from mctrain.decoding.scorers.characters import Alphabet
from mctrain.decoding.scorers.ngrams import END, START, Ngrams
from mctrain.decoding.scorers.trie import Trie, padded, step
from mctrain.text.tokenizer import Tokenizer


class _NgramModel(Scorer):
    """Each token scores `weight` times its log-probability, plus `bonus`."""

    def __init__(self, ngrams: Ngrams, weight: float, bonus: float) -> None:
        self._ngrams, self._weight, self._bonus = ngrams.trie.tables(), weight, bonus
        self._absent, self._end = len(ngrams.symbols), ngrams.label(END)
        self.start = ngrams.trie.after(ngrams.label(START))

    def final(self, states: Tensor) -> Tensor:
        return self._weight * step(self._ngrams, states, torch.full_like(states, self._end))[0]


class TokenModel(_NgramModel):
    """The n-grams' symbols are the tokenizer's pieces. A state is a node of the n-grams."""

    def __init__(
        self, ngrams: Ngrams, tokenizer: Tokenizer | Alphabet, weight: float, bonus: float
    ) -> None:
        super().__init__(ngrams, weight, bonus)
        self._labels = torch.tensor(list(map(ngrams.label, tokenizer.pieces)))

    def step(self, states: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if tokens is None:
            labels = self._labels.expand(len(states), -1)
            scores, nodes = (
                x.gather(1, labels) for x in step(self._ngrams, states, self._absent + 1)
            )
        else:
            scores, nodes = step(self._ngrams, states, self._labels.take(tokens))
        return scores.mul_(self._weight).add_(self._bonus), nodes


class WordModel(_NgramModel):
    """A word is scored when it ends, and until then as the likeliest one that it could become.

    `spellings` has the tokens of each label that can be spelt. A state is a node of the n-grams and
    a node of the spellings.
    """

    def __init__(
        self,
        ngrams: Ngrams,
        spellings: dict[int, list[int]],
        tokenizer: Tokenizer | Alphabet,
        weight: float,
        bonus: float,
    ) -> None:
        super().__init__(ngrams, weight, bonus)
        is_closed = tokenizer.closing_mark is not None
        trie, ends = Trie.of(padded([row[:-1] if is_closed else row for row in spellings.values()]))
        self._lost = len(trie.parent)  # the node of all that spells no word
        words = np.array(list(spellings))
        unigrams = ngrams.trie.step(np.zeros_like(words), words)[0]
        order = unigrams.argsort()  # of words that the rules make the same, the likeliest stays
        word, best = np.full(self._lost + 1, self._absent), np.full(self._lost + 1, -np.inf)
        word[ends[order]], best[ends[order]] = words[order], unigrams[order]
        for level in reversed(trie.levels):
            np.maximum.at(best, trie.parent[level], best[level])
        best[[0, self._lost]] = 0, ngrams.trie.miss
        self._word, self._lookahead = torch.from_numpy(word), torch.from_numpy(best).float()
        self._spelling, self._parent = trie.tables(), torch.from_numpy(trie.parent.copy())
        self._parent[0] = -1
        self._starts_word = torch.tensor(tokenizer.starts_word)
        # A mark that closes a word leads back to the root.
        first_nodes = self._children(torch.zeros(1, 1, dtype=torch.int64), None)[0]
        self._first_nodes = torch.zeros_like(first_nodes) if is_closed else first_nodes
        self.start *= self._lost + 1

    def step(self, states: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        history, node, ending, after = self._end_word(states)
        starts, count = of_tokens(self._starts_word, tokens), self._lost + 1
        nodes = of_tokens(self._first_nodes, tokens).where(starts, self._children(node, tokens))
        scores = (
            self._lookahead.take(nodes).sub_(self._lookahead.take(node)).addcmul_(ending, starts)
        )
        following = nodes.add_(history, alpha=count).addcmul_((after - history) * count, starts)
        return scores.mul_(self._weight).add_(self._bonus), following

    def final(self, states: Tensor) -> Tensor:
        _, node, ending, after = self._end_word(states)
        return self._weight * (ending - self._lookahead.take(node)) + super().final(after)

    def _end_word(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the states' two nodes, the score for ending the word, and the history after it."""
        history, node = states // (self._lost + 1), states % (self._lost + 1)
        scores, after = step(self._ngrams, history, self._word.take(node))
        has_word = node > 0
        return history, node, scores * has_word, after.where(has_word, history)

    def _children(self, nodes: Tensor, tokens: Tensor | None) -> Tensor:
        labels = len(self._starts_word) if tokens is None else tokens
        reached = step(self._spelling, nodes % self._lost, labels)[1]
        return reached.masked_fill_(self._parent.take(reached) != nodes, self._lost)
