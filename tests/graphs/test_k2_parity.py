"""Our values against real k2's: those kept in k2_values.npz, or fresh ones from `make test-k2`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from mctrain.graphs import Bigram, ctc_topology, read_graph, to_k2, trim
from mctrain.lattice import pruned_ranges_to_lattice
from mctrain.losses import Denominator, ctc_loss, mmi_loss
from tests.graphs.enumeration import paths
from tests.graphs.k2_cases import BIGRAM, FRAMES, TRANSCRIPTS, UNITS, scores
from tests.losses.problems import Problem

VALUES = os.environ.get("K2_GRAPH_VALUES", Path(__file__).with_name("k2_values.npz"))
K2_PYTHON = os.environ.get("K2_ENVIRONMENT_PYTHON")
each_topology = pytest.mark.parametrize("name", ["standard", "modified"])


@each_topology
def test_losses_and_gradients_equal_k2s(name):
    targets = pad_sequence(list(map(torch.tensor, TRANSCRIPTS)), batch_first=True)
    log_probs = scores()
    arguments = log_probs, targets, torch.tensor(FRAMES), torch.tensor(list(map(len, TRANSCRIPTS)))
    denominator = Denominator(name, Bigram(*map(np.array, BIGRAM)))
    losses = {"ctc": ctc_loss(*arguments, name), "mmi": mmi_loss(*arguments, denominator, 0.9)}
    with np.load(VALUES) as k2:
        for kind, loss in losses.items():
            np.testing.assert_allclose(loss.detach(), k2[f"{name}.{kind}.loss"], atol=1e-5)
            [gradient] = torch.autograd.grad(loss.sum(), log_probs)
            np.testing.assert_allclose(gradient, k2[f"{name}.{kind}.gradient"], atol=1e-5)


@each_topology
def test_k2s_own_text_reads_as_our_topology(name):
    with np.load(VALUES) as k2:
        theirs = trim(read_graph(str(k2[f"{name}.text"])))
    assert sorted(paths(theirs, 3)) == sorted(paths(ctc_topology(name, UNITS), 3))


def test_input_epsilons_do_not_go_to_k2():
    with pytest.raises(ValueError, match="input epsilons"):
        to_k2(ctc_topology("eesen", UNITS))


@pytest.mark.skipif(not K2_PYTHON, reason="needs real k2: make test-k2")
@pytest.mark.parametrize("name", ["standard", "modified", "minimal"])
def test_real_k2_takes_our_graphs(name, monkeypatch):
    def from_str(text, **options):
        """k2 is in another Python, so the call is made there, and the result comes back as text."""
        script = f"import k2; print(k2.to_str_simple(k2.Fsa.from_str({text!r}, **{options!r})))"
        return subprocess.check_output([K2_PYTHON, "-c", script], text=True)

    monkeypatch.setitem(sys.modules, "k2", SimpleNamespace(Fsa=SimpleNamespace(from_str=from_str)))
    graph = ctc_topology(name, UNITS)
    assert sorted(paths(read_graph(to_k2(graph)), 3)) == sorted(paths(graph, 3))


@pytest.mark.skipif(not K2_PYTHON, reason="needs real k2: make test-k2")
@pytest.mark.parametrize("with_lengths", [False, True])
def test_real_k2_finds_a_lattices_totals_and_posteriors(with_lengths, monkeypatch):
    """The calls of `to_k2` are noted, and then made in k2's own Python."""
    calls = SimpleNamespace(to=lambda device: calls)
    stand_in = SimpleNamespace(
        Fsa=SimpleNamespace(from_str=lambda text, **options: (text, options)),
        create_fsa_vec=lambda fsas: setattr(calls, "fsas", fsas) or calls,
    )
    monkeypatch.setitem(sys.modules, "k2", stand_in)
    problem = Problem.draw([(6, 4), (4, 1), (5, 0), (1, 2), (3, 5)])
    ranges, (targets, frames, tokens) = problem.ranges(3), problem.transcripts
    lengths = tokens if with_lengths else None
    lattice = pruned_ranges_to_lattice(ranges, frames, targets, problem.logits(ranges), lengths)
    lattice.to_k2()
    script = f"""import k2, torch
vector = k2.create_fsa_vec([k2.Fsa.from_str(text, **options) for text, options in {calls.fsas!r}])
vector.scores = scores = torch.tensor({calls.scores.tolist()!r}, requires_grad=True)
totals = vector.get_tot_scores(use_double_scores=True, log_semiring=True)
totals.sum().backward()
print([vector.labels.tolist(), totals.tolist(), scores.grad.tolist()])"""
    labels, totals, posteriors = json.loads(subprocess.check_output([K2_PYTHON, "-c", script]))
    assert labels == lattice.label.tolist()
    assert totals == pytest.approx(lattice.totals().tolist(), abs=1e-4)
    assert posteriors == pytest.approx(lattice.arc_posteriors().tolist(), abs=1e-4)
