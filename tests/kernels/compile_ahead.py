"""Compile every Triton kernel that the losses launch, for a GPU that need not be there.

It prints each binary's kernel, architecture, registers and spilled bytes. The losses run on meta
tensors, which hold no values, so this also fails if they read one.
"""

import re
import subprocess
import sys
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from mctrain.graphs import ctc_topology, total_scores
from mctrain.kernels import gpu
from mctrain.kernels.trie import TrieTables
from mctrain.losses import ctc_loss, rnnt_loss, simple_rnnt_loss, tdt_loss
from tests.kernels.counting import counting
from tests.losses.problems import Problem


def transducers(shapes, dtype):
    problem = Problem.draw(shapes, "meta", dtype, 512, 500)
    step = problem.step()
    full = rnnt_loss(problem.logits(), *problem.transcripts, variant="modified", reduction="sum")
    (step.simple + step.pruned + full + problem.fused(step.ranges, reduction="sum")).backward()
    ctc_loss(problem.am_and_lm()[0], *problem.transcripts).sum().backward()
    simple_rnnt_loss(*problem.am_and_lm(), *problem.transcripts, lm_scale=0.25)
    logits = problem.logits()
    tdt_loss(logits, logits[..., :3], *problem.transcripts, durations=(0, 1, 2))


def graphs_and_paths(shapes, dtype):
    frames = torch.tensor(shapes)[:, 0]
    scores = torch.empty(len(frames), max(frames), 500, dtype=dtype, device="meta")
    for semiring in "log", "max":
        total_scores(ctc_topology("eesen", 500), scores.requires_grad_(), frames, semiring)
    gpu.forward_backward(scores, scores, None, frames.to("meta"), frames.to("meta"), 7, False, True)
    nodes = frames.to("meta")
    gpu.duration_forward_backward(scores, scores, scores[..., None], nodes, nodes, nodes, True)
    trie = TrieTables(nodes, nodes, scores.float(), nodes, scores.float(), -1.0 * len(frames))
    gpu.trie_step(trie, nodes, nodes), gpu.trie_expand(trie, nodes, len(frames))


def rarer_variants(shapes):
    for dtype in torch.float16, torch.float32, torch.float64:
        transducers(shapes, dtype)
    graphs_and_paths(shapes, torch.float64)
    with torch.no_grad():
        problem = Problem.draw(shapes, "meta", torch.float32)
        ctc_loss(problem.am_and_lm()[0], *problem.transcripts)
    torch.use_deterministic_algorithms(True)
    graphs_and_paths(shapes, torch.float32)
    torch.use_deterministic_algorithms(False)


def resources(binary):
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        return re.search(r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True))


def main(capabilities):
    driver = SimpleNamespace(get_current_stream=lambda device: 0)
    driver.get_current_target = lambda: GPUTarget("cuda", driver.get_current_device(), 32)
    triton.runtime.driver.set_active(driver)
    run, binaries = triton.JITFunction.run, {}

    def compile_only(kernel, *arguments, **options):
        binary = run(kernel, *arguments, **{**options, "warmup": True})
        binaries[binary.hash] = binary

    shapes = [(433, 101), (288, 73)]
    with counting(compile_only):
        for capability in capabilities:
            driver.get_current_device = lambda capability=capability: capability
            transducers(shapes, torch.bfloat16)
            graphs_and_paths(shapes, torch.float32)
        compiled = set(binaries)
        for others in [(16, 15)], [(1, 0)] * 16, [(64, 255), (7, 2), (33, 16)]:
            transducers(others, torch.bfloat16)
            graphs_and_paths(others, torch.float32)
        again = [binary.name for key, binary in binaries.items() if key not in compiled]
        assert not again, f"a new size compiled {again} again"
        rarer_variants(shapes)
    for binary in binaries.values():
        print(binary.name, binary.metadata.target.arch, *resources(binary).groups())


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
