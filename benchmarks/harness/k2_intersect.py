"""Times k2's `intersect_dense` in its environment: GRAPH.txt SCORES.npy THREADS DEVICE -> JSON."""

import json
import runpy
import sys
import time
from pathlib import Path

import k2
import numpy as np
import torch


def main(graph_file: str, scores_file: str, threads: str, device_name: str) -> None:
    meters = runpy.run_path(str(Path(__file__).with_name("meters.py")))
    torch.set_num_threads(int(threads))
    device = torch.device(device_name)
    graph = k2.arc_sort(k2.Fsa.from_str(Path(graph_file).read_text(), acceptor=False)).to(device)
    scores = torch.from_numpy(np.load(scores_file)).to(device).requires_grad_()
    size, frames, _ = scores.shape
    segments = torch.tensor([[b, 0, frames] for b in range(size)], dtype=torch.int32)
    results = {}

    def step() -> None:
        start = time.perf_counter()
        dense = k2.DenseFsaVec(scores, segments)
        lattices = k2.intersect_dense(k2.create_fsa_vec([graph] * size), dense, output_beam=8)
        totals = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
        totals.sum().backward()
        total = totals.mean().item()  # waits for the backward pass too
        results.update(seconds=time.perf_counter() - start, total=total)

    megabytes = meters["peak_megabytes"](step, device)
    if device.type == "cuda":
        step()  # the first run loaded the kernels
    print(json.dumps({**results, "megabytes": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
