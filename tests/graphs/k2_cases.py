"""CTC and LF-MMI as k2 and icefall compute them. Run beside real k2, it writes them to a file.

It is valid Python 3.9 and imports nothing of mctrain, as k2's environment has neither.
"""

import sys

import numpy as np
import torch

UNITS = 4
TRANSCRIPTS = [[1, 1, 3, 2], [2, 3], [3]]
FRAMES = [9, 7, 2]  # k2 wants the longest first
# A bigram: its kept pairs as history * UNITS + token, their probabilities, back-offs, a unigram.
BIGRAM = [1, 7, 8, 14], [0.5, 0.3, 0.4, 0.6], [0.5, 0.7, 0.6, 0.4], [0.1, 0.2, 0.3, 0.4]


def scores():
    return torch.tensor(np.random.RandomState(0).randn(3, 9, UNITS), requires_grad=True)


def dense_bigram(k2):
    """With the back-off multiplied out, since k2 cannot follow epsilons."""
    pairs, direct, back_off, unigram = BIGRAM
    table = np.outer(back_off, unigram)
    table.flat[pairs] += direct
    lines = [
        f"{history} {token or UNITS} {token or -1} {np.log(probability)}"
        for (history, token), probability in np.ndenumerate(table)
    ]
    return k2.arc_sort(k2.Fsa.from_str("\n".join([*lines, str(UNITS)])))


def totals(k2, graphs, log_probs):
    segments = torch.tensor([[b, 0, n] for b, n in enumerate(FRAMES)], dtype=torch.int32)
    dense = k2.DenseFsaVec(log_probs.float(), segments)
    lattices = k2.intersect_dense(k2.create_fsa_vec(graphs), dense, output_beam=1000)
    return lattices.get_tot_scores(log_semiring=True, use_double_scores=True)


def main(output):
    import k2

    def compose(left, right):
        right = k2.arc_sort(k2.add_epsilon_self_loops(right))
        return k2.arc_sort(k2.connect(k2.compose(left, right, treat_epsilons_specially=False)))

    values, log_probs = {}, scores()
    for name in ("standard", "modified"):
        topology = k2.arc_sort(k2.ctc_topo(UNITS - 1, modified=name == "modified"))
        denominator = compose(topology, dense_bigram(k2))
        ctc, numerator = (
            totals(k2, [compose(graph, k2.linear_fst(t, t)) for t in TRANSCRIPTS], log_probs)
            for graph in (topology, denominator)
        )
        mmi = numerator - 0.9 * totals(k2, [denominator] * 3, log_probs)
        values[f"{name}.text"] = k2.to_str_simple(topology)
        for kind, loss in (("ctc", -ctc), ("mmi", -mmi)):
            values[f"{name}.{kind}.loss"] = loss.detach().numpy()
            [gradient] = torch.autograd.grad(loss.sum(), log_probs)
            values[f"{name}.{kind}.gradient"] = gradient.numpy()
    np.savez_compressed(output, **values)


if __name__ == "__main__":
    main(sys.argv[1])
