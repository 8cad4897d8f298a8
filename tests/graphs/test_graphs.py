import contextlib
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mctrain.graphs import (
    EPSILON,
    Bigram,
    Graph,
    GraphTooLarge,
    best_paths,
    compose,
    ctc_topology,
    read_graph,
    to_dot,
    to_k2_text,
    to_openfst_text,
    total_scores,
    trim,
)
from mctrain.losses import Denominator
from tests.graphs.enumeration import paths, random_graph


def relation(listed):
    return Counter((units, tokens, round(score, 6)) for units, tokens, score in listed)


def readings(name, units):
    return sorted(t for u, t, _ in paths(ctc_topology(name, 3), len(units)) if u == units)


@pytest.mark.parametrize(
    ("name", "states", "arcs"),
    [
        ("standard", 7, 49),
        ("modified", 7, 25),
        ("eesen", 9, 22),
        ("compact", 7, 19),
        ("minimal", 1, 7),
        ("standard_selfless", 7, 43),
    ],
)
def test_topologies_have_their_published_sizes(name, states, arcs):
    graph = ctc_topology(name, 7)
    assert (graph.states, graph.arcs) == (states, arcs)


def test_how_each_topology_reads_a_repeated_unit():
    assert readings("standard", (1, 1)) == [(1,)]
    assert readings("minimal", (1, 1)) == [(1, 1)]
    assert readings("standard_selfless", (1, 1)) == []
    for name in ("modified", "compact", "eesen"):
        assert readings(name, (1, 1)) == [(1,), (1, 1)]
    assert readings("eesen", (1, 0, 0, 2)) == [(1, 2)] * 3
    assert relation(paths(ctc_topology("modified", 3), 4)) == relation(
        paths(ctc_topology("compact", 3), 4)
    )


@pytest.mark.parametrize("seed", range(25))
def test_composition_gives_each_pair_of_paths_once(seed):
    left, right = random_graph(seed, 3, 7), random_graph(seed + 100, 3, 8)
    expected = [
        (units, written, first + second)
        for units, tokens, first in paths(left, 2)
        for read, written, second in paths(right, len(tokens))
        if read == tokens
    ]
    composed = compose(left, right)
    assert relation(paths(composed, 2)) == relation(paths(trim(composed), 2)) == relation(expected)


def test_trimming_drops_what_no_path_uses():
    graph = trim(read_graph("3 1 2 1\n3 2 2 1\n0 1 2 1\n1"))
    assert (graph.states, graph.arcs, graph.starts.tolist()) == (2, 1, [1])


@pytest.mark.parametrize("write", [to_k2_text, to_openfst_text])
def test_text_gives_the_same_graph_back(write):
    for graph in map(random_graph, range(40)):
        for frames in (0, 2):
            assert relation(paths(read_graph(write(graph)), frames)) == relation(
                paths(graph, frames)
            )


@pytest.mark.parametrize(
    ("text", "acceptor"),
    [
        ("2 1 -2 0 0\n0 2 0 0 -0.5\n1 5 3 3 0\n5 9 -1 0 -1\n9\n", False),
        ("0 2 0 -0.5\r\n\r\n2 1 -2 0\r\n1 5 3 0\r\n5 9 -1 -1.0\r\n9\r\n", True),
        ("# OpenFst\n5\t2\t1\t0\t0.5\n2\t1\t0\t0\n1\t0\t4\t3\n0\n0\t1\n", False),
        ("5 2 1 0.5\n2 1 0 1\n1 0 4\n0", True),
    ],
)
def test_each_format_spells_blank_and_epsilon_its_own_way(text, acceptor):
    assert paths(read_graph(text, acceptor), 2) == [((0, 3), (3,), -1.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("0 1 1 1", "no final state"),
        ("0 1 1 1\n1 2 a a\n2", "line 2"),
        ("0 1 1 1 nan\n1", "line 1"),
        ("0 0 1 0\n0 0 2\n0", "line 2"),
        ("0 0 1 0\n0 0 2 1.0\n0", "line 2"),
        ("0 5000000 1 1\n1", "line 1"),
        ("0 1 1 1\n1 7 0 0\n7 4 0 0\n4 1 0 0\n4 5 0 0\n5", "states 1, 4, 7$"),
        ("0 0 0 0 0.5\n0", "states 0$"),
        ("0 0 0 1\n0", "states 0$"),
    ],
)
def test_bad_text_is_refused_with_the_place(text, message):
    with pytest.raises(ValueError, match=message):
        read_graph(text)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["0", "0", "1", "1", "2", "3", "-1", "-2", "0.5", "inf"]), max_size=5
        ),
        max_size=6,
    )
)
def test_no_text_crashes(lines):
    with contextlib.suppress(ValueError):
        graph = trim(compose(*[read_graph("\n".join(map(" ".join, lines)))] * 2))
        scores, lengths = torch.zeros(1, 2, 4), torch.tensor([2])
        best = best_paths(graph, scores, lengths)[0]
        assert best.score <= total_scores(graph, scores, lengths) + 1e-5


@pytest.mark.parametrize(
    "change", [{"source": [9]}, {"input": [-1]}, {"score": [np.nan]}, {"output": []}]
)
def test_a_graph_cannot_be_made_unsound(change):
    with pytest.raises(ValueError, match=r"must|cannot|need"):
        replace(Graph([0], [0], [1], [1], [0], [0]), **change)


def test_a_drawing_has_each_arc():
    drawing = to_dot(Graph([0, 1], [1, 1], [EPSILON, 0], [2, 0], [-0.5, 0], [-np.inf, 0]))
    for line in ('0 -> 1 [label="ε:2/-0.5"]', '1 -> 1 [label="blank:ε"]', "1 [shape=doublecircle"):
        assert line in drawing


@pytest.mark.parametrize("min_count", [1, 2, 99])
def test_the_bigram_is_a_distribution_and_its_graph_agrees(min_count):
    bigram = Bigram.estimate([[1, 2], [1, 2, 2], [1]], 4, min_count)
    bigram = Bigram.from_bytes(bigram.to_bytes())
    assert len(bigram.pairs) == {1: 5, 2: 3, 99: 0}[min_count]
    graph = bigram.graph()
    for state in range(graph.states):
        assert np.exp(
            [*graph.score[graph.source == state], graph.final[state]]
        ).sum() == pytest.approx(
            # Ending by way of the back-off is in each history's final score, and not in the graph.
            1 + bigram.unigram[0] * (bigram.back_off[state] if state < 4 else -1)
        )
    for tokens in product([1, 2, 3], repeat=2):
        total = sum(np.exp(score) for read, _, score in paths(graph, 2) if read == tokens)
        [expected] = bigram.log_probabilities(np.array([[*tokens, 3]]), np.array([2]))
        assert total == pytest.approx(np.exp(expected))


def test_the_bigram_counts_tokens_by_value_and_refuses_padding():
    rows = torch.tensor([[1, 2]] * 50)
    assert Bigram.estimate(rows, 4, 2).to_bytes() == Bigram.estimate(rows.tolist(), 4, 2).to_bytes()
    for text in ([1, 2, 0], [4], [-1]):
        with pytest.raises(ValueError, match="texts"):
            Bigram.estimate([text], 4, 1)


@pytest.mark.parametrize("name", ["modified", "eesen", "compact", "minimal"])
def test_a_linear_topology_keeps_the_denominator_linear(name):
    texts = np.random.default_rng(0).integers(1, 2000, (300, 10)).tolist()
    bigram = Bigram.estimate(texts, 2000, 1)
    assert Denominator(name, bigram).trellis.graph.arcs < 8 * 2000 + 2 * len(bigram.pairs)
    for topology in (name, "standard"):
        with pytest.raises(GraphTooLarge):
            Denominator(topology, bigram, max_arcs=3000)
