"""Times k2's `intersect_dense`, in k2's own environment: GRAPH.txt SCORES.npy THREADS -> JSON."""

import json
import runpy
import sys
import time
from pathlib import Path

import k2
import numpy as np
import torch


def main(graph_file: str, scores_file: str, threads: str) -> None:
    meters = runpy.run_path(str(Path(__file__).with_name("meters.py")))
    torch.set_num_threads(int(threads))
    graph = k2.arc_sort(k2.Fsa.from_str(Path(graph_file).read_text(), acceptor=False))
    scores = torch.from_numpy(np.load(scores_file)).requires_grad_()
    size, frames, _ = scores.shape
    segments = torch.tensor([[b, 0, frames] for b in range(size)], dtype=torch.int32)
    results = {}

    def step() -> None:
        start = time.perf_counter()
        dense = k2.DenseFsaVec(scores, segments)
        lattices = k2.intersect_dense(k2.create_fsa_vec([graph] * size), dense, output_beam=8)
        totals = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
        totals.sum().backward()
        results.update(seconds=time.perf_counter() - start, total=totals.mean().item())

    megabytes = meters["peak_megabytes"](step, torch.device("cpu"))
    print(json.dumps({**results, "megabytes": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
