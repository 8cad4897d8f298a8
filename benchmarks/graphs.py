"""CTC beside PyTorch's, LF-MMI beside k2's `intersect_dense`, and the sizes of denominators.

python -m benchmarks.graphs [sizes|ctc|mmi|large ...]; docs/ctc-and-mmi.md has the method.
On a GPU the default is ctc and mmi.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness.launches import launches_and_busy_seconds
from benchmarks.harness.meters import (
    default_device,
    describe,
    in_new_process,
    peak_megabytes,
    seconds,
)
from benchmarks.harness.workloads import read_shapes
from mctrain.graphs import (
    EPSILON,
    Bigram,
    build_trellis,
    compose,
    ctc_topology,
    to_k2_text,
    total_scores,
    trim,
)
from mctrain.losses import Denominator, ctc_loss, mmi_loss
from mctrain.text.tokenizer import Tokenizer, TokenizerConfig, train_tokenizer

DATA = Path(os.environ.get("MCTRAIN_DATA", "data"))
TEXTS, BPE = sorted(DATA.glob("librispeech_text/*.text")), DATA / "librispeech_bpe500/bpe.model"
HAS_TEXT = bool(TEXTS) and BPE.exists()
K2_PYTHON = Path(__file__).parents[1] / ".venv-k2/bin/python"
LINEAR = ("modified", "eesen", "compact", "minimal")
DEVICE, BATCH = default_device(), 30


def tokenized(vocabulary: int) -> list[list[int]]:
    if not HAS_TEXT:  # tokens by Zipf's law, as many as give about LibriSpeech's number of bigrams
        odds = 1 / np.arange(1, vocabulary)
        draws = np.random.default_rng(0).choice(len(odds), (1960, 60), p=odds / odds.sum())
        return (draws + 1).tolist()
    texts = [line.partition(" ")[2] for path in TEXTS for line in path.read_text().splitlines()]
    given = vocabulary == 500
    tokenizer = (
        Tokenizer.from_file(BPE)
        if given
        else train_tokenizer(texts, TokenizerConfig(size=vocabulary))
    )
    return list(map(tokenizer.encode, texts))


def batch(texts: list[list[int]], vocabulary: int, shapes: np.ndarray) -> tuple[Tensor, ...]:
    """Random logits, and running text cut to the shapes' numbers of tokens."""
    torch.manual_seed(0)
    frames, tokens = torch.tensor(shapes).T.contiguous()
    stream = torch.tensor([token for text in texts for token in text])[: tokens.sum()]
    targets = pad_sequence(list(stream.split(tokens.tolist())), batch_first=True)
    logits = torch.randn(len(shapes), int(frames.max()), vocabulary, device=DEVICE)
    return logits.requires_grad_(), targets, frames, tokens


def step(loss: Callable[..., Tensor], logits: Tensor, *transcripts: Tensor) -> None:
    torch.autograd.grad(loss(logits.log_softmax(-1), *transcripts).sum(), logits)


def time_and_memory(work: Callable[[], object]) -> tuple[float, float]:
    step(partial(ctc_loss, topology="minimal"), *batch([[1, 2]], 3, np.array([[4, 2]])))
    megabytes = peak_megabytes(work, DEVICE)
    return median(seconds(work, DEVICE) for _ in range(3)), megabytes


def sizes() -> None:
    texts, names = tokenized(500), ("standard", *LINEAR)
    print(f"| `min_count` | Bigrams kept | {' | '.join(names)} |\n" + "|--:" * 7 + "|")
    for min_count in (1, 2, 5, 10, 50):
        bigram = Bigram.estimate(texts, 500, min_count)
        graphs = (Denominator(name, bigram).trellis.graph for name in names)
        cells = " | ".join(f"{graph.states:,} / {graph.arcs:,}" for graph in graphs)
        print(f"| {min_count} | {len(bigram.pairs):,} | {cells} |")


def mmi() -> None:
    python = sys.executable if find_spec("k2") else K2_PYTHON if DEVICE.type == "cpu" else None
    with TemporaryDirectory() as folder:
        files = f"{folder}/graph.txt", f"{folder}/scores.npy"
        ours = in_new_process(_our_mmi, *files)
        print("| LF-MMI | ms | Peak, MB | Mean total |\n|---|--:|--:|--:|")
        _print_mmi("mctrain, whole loss", ours)
        if not (python and Path(python).exists()):
            print(
                "\nk2 is not installed. On a CPU, `make test-k2` installs it for this comparison."
            )
            return
        script, threads = Path(__file__).parent / "harness/k2_intersect.py", torch.get_num_threads()
        theirs = subprocess.check_output([python, script, *files, str(threads), DEVICE.type])
    _print_mmi("k2, denominator", json.loads(theirs))


def _print_mmi(name: str, row: dict[str, float]) -> None:
    cells = f"{1000 * row['seconds']:,.1f} | {row['megabytes']:,.0f} | {row['total']:.1f}"
    print(f"| {name} | {cells} |", flush=True)


def _our_mmi(graph_file: str, scores_file: str) -> dict[str, float]:
    """k2 cannot follow a back-off, so both get a graph of the seen bigrams alone."""
    texts = tokenized(500)
    denominator = Denominator("minimal", Bigram.estimate(texts, 500, 1))
    seen = denominator.bigram.graph()
    graph = trim(compose(ctc_topology("standard", 500), seen.with_arcs(seen.input != EPSILON)))
    denominator.topology, denominator.trellis = "standard", build_trellis(graph)
    print(
        f"{graph.states:,} states, {graph.arcs:,} arcs; {BATCH} utterances of 300 frames.\n",
        flush=True,
    )
    logits, *transcripts = batch(texts, 500, np.tile([300, 65], (BATCH, 1)))
    Path(graph_file).write_text(to_k2_text(graph))
    np.save(scores_file, logits.detach().log_softmax(-1).cpu().numpy())
    loss = partial(mmi_loss, denominator=denominator)
    elapsed, megabytes = time_and_memory(partial(step, loss, logits, *transcripts))
    total = total_scores(denominator.trellis, logits.log_softmax(-1), transcripts[1]).mean().item()
    return {"seconds": elapsed, "megabytes": megabytes, "total": total}


def ctc() -> None:
    def pytorch(log_probs: Tensor, targets: Tensor, *lengths: Tensor) -> Tensor:
        return torch.nn.functional.ctc_loss(
            log_probs.transpose(0, 1), targets.to(DEVICE), *lengths, reduction="sum"
        )

    shapes, texts = read_shapes(), tokenized(500)
    workloads = {
        "30 in file order": (500, shapes[:BATCH]),
        "300 in file order": (500, shapes[: 10 * BATCH]),
        "30 in file order, V=5,000": (5000, shapes[:BATCH]),
        "200 of 2 s": (500, np.tile([50, 10], (200, 1))),
        "One of 60 s": (500, np.array([[1500, 330]])),
    }
    print(
        "| `standard` CTC | mctrain, ms | PyTorch, ms | Ratio | Launches |\n|---" + "|--:" * 4 + "|"
    )
    for name, (vocabulary, lengths) in workloads.items():
        inputs = batch(texts, vocabulary, lengths)
        pairs = [
            [seconds(partial(step, f, *inputs), DEVICE) for f in (ctc_loss, pytorch)]
            for _ in range(7)
        ]
        ours, theirs = map(median, zip(*pairs, strict=True))
        launches = launches_and_busy_seconds(partial(step, ctc_loss, *inputs))[0] or ""
        cells = f"{1000 * ours:.1f} | {1000 * theirs:.1f} | {ours / theirs:.2f} | {launches}"
        print(f"| {name} | {cells} |")


def large() -> None:
    print("| V=5,000 | CTC, s | Peak, MB | LF-MMI, s | Peak, MB |\n|---|--:|--:|--:|--:|")
    for name in LINEAR:
        figures = (in_new_process(_large, name, with_bigram) for with_bigram in (False, True))
        print(f"| {name} | " + " | ".join(f"{s:.2f} | {mb:,.0f}" for s, mb in figures) + " |")


def _large(name: str, with_bigram: bool) -> tuple[float, float]:
    texts, trellis = tokenized(5000), build_trellis(ctc_topology(name, 5000))

    def normalized_ctc(
        log_probs: Tensor, targets: Tensor, frames: Tensor, tokens: Tensor
    ) -> Tensor:
        losses = ctc_loss(log_probs, targets, frames, tokens, name)
        return (
            losses
            if trellis.graph.is_deterministic
            else losses + total_scores(trellis, log_probs, frames)
        )

    mmi = partial(mmi_loss, denominator=Denominator(name, Bigram.estimate(texts, 5000, 2)))
    inputs = batch(texts, 5000, read_shapes()[:BATCH])
    return time_and_memory(partial(step, mmi if with_bigram else normalized_ctc, *inputs))


def main() -> None:
    parts = {part.__name__: part for part in (sizes, ctc, mmi, large)}
    names = sys.argv[1:] or (["ctc", "mmi"] if DEVICE.type == "cuda" else list(parts))
    if unknown := set(names) - set(parts):
        sys.exit(f"No part is named {unknown.pop()}; choose from {', '.join(parts)}.")
    text = "LibriSpeech" if HAS_TEXT else f"seeded random tokens, as {DATA} lacks LibriSpeech's"
    print(f"CTC and LF-MMI: {describe(DEVICE)}. Text: {text}.")
    for name in names:
        print()
        parts[name]()


if __name__ == "__main__":
    main()
