"""Times the words that a head cannot spell, such as digits, by the speech between the others.

The unknown token stands for each run of them. It matches any frame, at a small cost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mctrain.decoding.hypothesis import Word
from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.alignment.result import Alignment
from mctrain.lattice import TokenPath
from mctrain.text import BLANK

# For each frame. The first keeps it off its neighbours' speech, and the second out of the pauses.
_SPEECH_COST, _PAUSE_COST = 1.0, 0.3
_LOUD = 0.5


def with_wildcard(log_probs: Tensor, blank_prior: Tensor | None, wildcard: int) -> Tensor:
    """`log_probs` (B,T,V), with the token `wildcard` a little under each frame's best score."""
    blank = log_probs[..., BLANK] + (0 if blank_prior is None else blank_prior)
    speech = log_probs[..., BLANK + 1 :].amax(dim=2)
    log_probs = log_probs.clone()
    log_probs[..., wildcard] = torch.maximum(speech - _SPEECH_COST, blank - _PAUSE_COST)
    return log_probs


def without_wildcard_score(
    path: TokenPath, is_wildcard: np.ndarray, scores: np.ndarray
) -> TokenPath:
    """`path`, less the `scores` (T) on the frames of those of its tokens that `is_wildcard`."""
    spans = zip(path.frames, path.last_frames, is_wildcard, strict=False)
    gained = sum(float(scores[first : last + 1].sum()) for first, last, counts in spans if counts)
    return replace(path, score=path.score - gained)


def free_wildcard_arcs(arcs: Tensor, is_wildcard: Tensor) -> None:
    """In a transducer's `arcs` (2,B,T,U+1), let each of the targets `is_wildcard` (B,U) be emitted
    on any frame, and any speech after it pass as blank."""
    blank, symbol, mask = arcs[0, :, :, 1:], arcs[1, :, :, :-1], is_wildcard[:, None]
    blank.copy_(torch.where(mask, blank.clamp(min=-_SPEECH_COST), blank))
    symbol.masked_fill_(mask, 0)


def with_unspelled_words(
    alignment: Alignment, unspelled: Sequence[Sequence[str]], loudness: np.ndarray, spikes: bool
) -> Alignment:
    """`alignment`, with each wildcard's `unspelled` words in its place.

    `loudness` has a value for each 10 ms. If the output `spikes`, a wildcard's own frames are too
    few, and it takes all the speech between its neighbours.
    """
    words, runs, tokens = [], iter(unspelled), list(alignment.tokens)
    wildcards = (token.position for token in alignment.tokens if token.log_prob is None)
    ends = [0.0, *(word.end for word in alignment.words)]
    starts = [*(word.start for word in alignment.words[1:]), len(loudness) / FRAMES_PER_SECOND]
    for word, earliest, latest in zip(alignment.words, ends, starts, strict=False):
        if word.confidence is not None:
            words.append(word)
            continue
        start, end = (earliest, max(latest, word.end)) if spikes else (word.start, word.end)
        frames = np.arange(round(start * FRAMES_PER_SECOND), round(end * FRAMES_PER_SECOND))
        frames = frames[frames < len(loudness)]
        speech = frames[loudness[frames] > _LOUD] / FRAMES_PER_SECOND
        if spikes and len(speech):
            start, end = max(start, speech[0]), min(end, speech[-1] + 1 / FRAMES_PER_SECOND)
        words += _shared(next(runs), start, end, speech)
        n = next(wildcards)  # a word's time may take in a word mark's, but a token's may not
        start = max(start, tokens[n - 1].end) if n else start
        end = min(end, tokens[n + 1].start) if tokens[n + 1 : n + 2] else end
        if start < end:
            tokens[n] = replace(tokens[n], start=round(float(start), 4), end=round(float(end), 4))
    is_judged = any(word.confidence is not None for word in words)
    return Alignment(
        alignment.score if is_judged else None, alignment.log_prob, tuple(words), tuple(tokens)
    )


def _shared(words: Sequence[str], start: float, end: float, speech: np.ndarray) -> Iterator[Word]:
    """Words share the times of `speech` by their lengths, and part at a pause if one is near."""
    shares = np.cumsum([0, *map(len, words)]) / sum(map(len, words))
    if len(speech) < 2 * sum(map(len, words)):
        times = start + shares * (end - start)
        bounds = list(pairwise(times.tolist()))
    else:
        places, pauses = shares * len(speech), np.diff(speech, prepend=speech[0]).round(4)
        cuts = []
        for before, place, after in zip(places, places[1:], places[2:], strict=False):
            near = np.arange(int((before + place) / 2) + 1, int((place + after) / 2) + 1)
            cuts.append(near[np.lexsort((np.abs(near - place), -pauses[near]))[0]])
        starts = [start, *speech[cuts].tolist()]
        ends = [*(speech[np.array(cuts, int) - 1] + 1 / FRAMES_PER_SECOND).tolist(), end]
        bounds = list(zip(starts, ends, strict=True))
    for word, (first, last) in zip(words, bounds, strict=True):
        yield Word(word, round(float(first), 4), round(float(last), 4), None)
