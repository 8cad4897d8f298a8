"""Compile every Triton kernel that the losses launch, for a GPU that need not be there.

The losses run on meta tensors, which hold no values. So this also fails if they read one.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from mctrain import kernels
from mctrain.graphs import build_trellis, ctc_topology
from mctrain.kernels import gpu
from mctrain.losses import rnnt_loss
from tests.losses.problems import Problem


def main(capabilities):
    driver = SimpleNamespace(get_current_stream=lambda device: 0)
    driver.get_current_target = lambda: GPUTarget("cuda", driver.get_current_device(), 32)
    triton.runtime.driver.set_active(driver)
    kernels.kernels_for = lambda device: gpu
    # Autocast does not know the meta device.
    torch.autocast = lambda *_, **__: nullcontext()
    torch.is_autocast_enabled = lambda *_: False
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        binary = run(kernel, *arguments, **{**options, "warmup": True})
        print(kernel.__name__, binary.metadata.target.arch, binary.asm["cubin"][1:4].decode())

    triton.JITFunction.run = compile_only
    for capability in capabilities:
        driver.get_current_device = lambda capability=capability: capability
        for dtype, variant in [
            (torch.float32, "regular"),
            (torch.bfloat16, "constrained"),
            (torch.float16, "regular"),
            (torch.float64, "regular"),
        ]:
            problem = Problem.draw([(433, 101), (288, 73)], "meta", dtype, 512, 500)
            step = problem.step(variant=variant, delay_penalty=0.1)
            full = rnnt_loss(problem.logits(), *problem.transcripts, reduction="sum")
            (step.simple + step.pruned + full).backward()
        scores, counts = torch.empty(2, 2, 9, 5, device="meta"), torch.ones(2, 9).long().to("meta")
        gpu.forward_backward(*scores, counts, counts[:, 0], counts[:, 0], 7, False, True)
        trellis = build_trellis(ctc_topology("eesen", 5)).on(torch.device("meta"))
        for dtype in (torch.float32, torch.float64):
            scores, lengths = (
                torch.empty(2, 9, 5, dtype=dtype).to("meta"),
                torch.ones(2).long().to("meta"),
            )
            gpu.graph_viterbi(trellis, scores, lengths)
            for with_occupancy in (False, True):
                gpu.graph_sums(trellis, scores, lengths, with_occupancy)


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
