"""Search where an arc may stay on its frame or skip some, beside one arc at a time."""

import math

import pytest
import torch

from mctrain.decoding.beam import beam_search
from mctrain.decoding.greedy import greedy
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.head import Head, HeadSpec
from mctrain.models.transducer import TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer

SPECS = {
    "tdt": TransducerSpec(8, 0, "regular", 2, "relu", (0, 1, 2, 4), max_symbols=2),
    "stateless-tdt": TransducerSpec(8, 2, durations=(1, 2, 3)),
    "one-a-frame-tdt": TransducerSpec(8, 0, "regular", 2, "relu", (0, 1, 2, 4)),
    "rnnt": TransducerSpec(8, 0, lstm_layers=1, max_symbols=2),
    "one-a-frame": TransducerSpec(8, 0, lstm_layers=1),
}


@pytest.fixture(params=SPECS)
def head(request):
    """Its tokens are blank, unknown (which it never says), the word mark, A and B."""
    torch.manual_seed(1)
    tokenizer = train_tokenizer(["AB A"], TokenizerConfig("characters"))
    outputs = SPECS[request.param], CtcOutputSpec("standard")
    head = Head(HeadSpec("x", TextRules(), tokenizer.model, *outputs), 6, 0.04)
    for weights in head.requires_grad_(False).parameters():
        torch.nn.init.normal_(weights, std=0.7)
    head.output().joiner.bias[:2] = torch.tensor([1, -1e4])
    return head


def paths(output, frames, choose, t=0, tokens=(), symbols=0):
    """Each path's tokens and score. `choose` gives the tokens to try, from a cell's scores."""
    if t >= len(frames):
        yield tokens, 0
        return
    predicted = output.predictor.along(torch.tensor([tokens], dtype=torch.int64))[0, -1]
    hidden = output.hidden(output.encoder_projection(frames[t]), predicted)
    scores = output.joiner(hidden).log_softmax(0)
    duration = output.durations[output.duration_joiner(hidden).argmax()] if output.durations else 0
    for token in choose(scores):
        stays = token and not duration and symbols + 1 < output.spec.max_symbols
        longer = (*tokens, token) if token else tokens
        place = (t, longer, symbols + 1) if stays else (t + max(duration, 1), longer, 0)
        for text, score in paths(output, frames, choose, *place):
            yield text, score + scores[token].item()


@pytest.mark.parametrize("penalty", [0, 1.5])
def test_greedy_search_and_a_beam_of_one_take_the_best_arc_each_time(head, penalty):
    output, encoded, lengths = head.output(), torch.randn(4, 40, 6), torch.tensor([23, 40, 0, 1])
    taken = torch.eye(5)[0] * penalty
    expected = [
        list(next(paths(output, row[:n], lambda x: [int((x - taken).argmax())]))[0])
        for row, n in zip(encoded, lengths, strict=True)
    ]
    assert 3 < len(expected[1]) < 40 * output.spec.max_symbols
    emitted, _ = greedy(output, encoded, lengths, 1, blank_penalty=penalty)
    assert [row[row != 0].tolist() for row in emitted] == expected
    beams = beam_search(output, encoded, lengths, 1, 1, blank_penalty=penalty)
    assert [beam[0][0] for beam in beams] == expected


def test_greedy_search_goes_on_from_chunk_to_chunk(head):
    output, encoded, state, parts = head.output(), torch.randn(3, 60, 6), None, []
    for chunk in encoded.split(3, dim=1):
        emitted, state = greedy(output, chunk, torch.full((3,), 3), 1, state)
        parts.append(emitted)
    assert torch.cat(parts, 1).equal(greedy(output, encoded, torch.full((3,), 60), 1)[0])


def test_a_beam_that_holds_everything_sums_each_transcripts_paths(head):
    output, encoded, lengths = head.output(), torch.randn(2, 2, 6), torch.tensor([1, 2])
    beams = beam_search(output, encoded, lengths, 200, 1)
    for beam, row, length in zip(beams, encoded, lengths, strict=True):
        expected = {}
        for tokens, score in paths(output, row[:length], lambda _: [0, 2, 3, 4]):
            expected[tokens] = expected.get(tokens, 0) + math.exp(score)
        assert len(beam) == len(expected)
        assert {tuple(x): math.exp(s) for x, s in beam} == pytest.approx(expected, rel=1e-3)


def test_a_boosted_phrase_is_found(head):
    encoded, lengths = torch.randn(1, 14, 6), torch.tensor([14])
    plain, boosted = (
        Search(head, SearchConfig(beam=8, **options))(encoded, lengths)[0].text.split()
        for options in ({}, {"phrases": ["BAB"], "boost": 12})
    )
    assert "BAB" in boosted
    assert "BAB" not in plain


@pytest.mark.parametrize("head", ["tdt"], indirect=True)
@pytest.mark.parametrize("name", ["transducer", "ctc"])
@pytest.mark.parametrize("beam", [1, 4])
def test_a_blank_penalty_gives_more_tokens(head, name, beam):
    encoded, lengths = torch.randn(1, 30, 6), torch.tensor([30])
    searches = (Search(head, SearchConfig(name, beam, blank_penalty=x)) for x in (-50, 50))
    fewest, most = (len(search(encoded, lengths)[0].tokens) for search in searches)
    assert fewest == 0
    assert most > 5
