"""How long after a word ends a stream has emitted it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from mctrain.data.corpus import Corpus
from mctrain.decoding.greedy import greedy
from mctrain.decoding.search import Search
from mctrain.errors import UserError
from mctrain.evaluation.scoring import paired_words
from mctrain.features import FRAMES_PER_SECOND
from mctrain.inference.alignment.aligner import Aligner, Spoken
from mctrain.inference.alignment.result import Alignment
from mctrain.inference.encoding import Padded, encode, like_lengths
from mctrain.models.conformer_layers import LOOKAHEAD
from mctrain.models.encoder import Chunking
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK

_MAX_UTTERANCES, _MAX_SECONDS = 300, 60


@torch.inference_mode()
def emission_delay(
    model: Recognizer, search: Search, corpus: Corpus, chunking: Chunking
) -> dict[str, float] | None:
    """In ms, over the words that greedy search gets right in a sample of the corpus.

    A word's end is the aligner's, from the whole utterance. It is emitted once the chunk that holds
    its last token has arrived, with the lookahead. Time to compute is not counted.
    """
    head, output = search.head, search.output
    if not isinstance(output, Transducer):
        return None
    aligner = Aligner.of(model, head.name)
    sample = list(_sample(corpus, aligner))
    delays: list[float] = []
    for rows in like_lengths(model, [item.inputs for item in sample]):
        items = [sample[row] for row in rows]
        batch = Padded.of(encode(model, [item.inputs for item in items], chunking))
        options = head.tokenizer.unknown, None, search.config.blank_penalty
        emitted, _ = greedy(output, batch.frames, batch.lengths, *options)
        truths = aligner.align(items)
        for item, tokens, truth in zip(items, emitted.cpu().numpy(), truths, strict=True):
            if isinstance(truth, Alignment):
                frames, slots = np.nonzero(tokens != BLANK)
                chunk_ends = (frames // chunking.frames + 1) * chunking.frames
                times = chunk_ends * model.encoder.frame_seconds + LOOKAHEAD / FRAMES_PER_SECOND
                timed = [
                    (unit, min(times[span.stop - 1], item.seconds))
                    for units, span in head.tokenizer.units(tokens[frames, slots].tolist())
                    for unit in units
                ]
                delays += _delays(truth, timed)
    if not delays:
        return None
    mean = round(1000 * float(np.mean(delays)))
    median, high = (1000 * np.percentile(delays, [50, 90])).round().tolist()
    return {"mean": mean, "median": median, "p90": high, "words": len(delays)}


def _sample(corpus: Corpus, aligner: Aligner) -> Iterator[Spoken]:
    """Some utterances that can be read and aligned."""
    for utterance in corpus.each(corpus.sample(_MAX_UTTERANCES).rows):
        if (seconds := utterance.cut.duration) <= _MAX_SECONDS:
            with suppress(UserError):
                yield aligner.prepare(utterance.text, seconds, utterance.load)


def _delays(truth: Alignment, emitted: list[tuple[str, float]]) -> Iterator[float]:
    ends, times = (word.end for word in truth.words), (time for _, time in emitted)
    pairs = paired_words([word.word for word in truth.words], [word for word, _ in emitted])
    for reference, hypothesis in pairs:
        end, time = next(ends) if reference else 0, next(times) if hypothesis else 0
        if reference == hypothesis:
            yield time - end
