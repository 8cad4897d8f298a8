"""Fixed problems for comparing with k2. Run beside real k2, it writes k2's values to a file.

It is valid Python 3.9 and imports nothing of mctrain, as k2's environment has neither.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

VARIANTS = ["regular", "modified", "constrained"]
BAND = 3
BATCH = [(8, 5), (6, 2), (5, 4)]
# k2 takes am_scale's unigram from the whole padded batch, so the two agree on one utterance only.
STEPS = {
    **{variant: (BATCH, {"variant": variant, "delay_penalty": 0.05}) for variant in VARIANTS},
    "am_scale": ([(8, 5)], {"am_scale": 0.15}),
    "no_tokens": ([(4, 0)], {}),
    "more_tokens_than_frames": ([(3, 5), (2, 1)], {}),
}
STEP_DEFAULTS = {
    "band": BAND,
    "lm_scale": 0.25,
    "am_scale": 0.0,
    "variant": "regular",
    "delay_penalty": 0.0,
}


class Case:
    """float64 inputs, from a generator that gives the same numbers in every numpy."""

    def __init__(self, shapes):
        self._random = np.random.RandomState(0)
        frames, tokens = torch.tensor(shapes).T
        size, length, positions = len(shapes), int(max(frames)), int(max(tokens)) + 1
        targets = torch.tensor(self._random.randint(1, 4, (size, positions - 1)))
        self.transcripts = targets, frames, tokens
        self.am, self.lm = self._draw(size, length, 4), self._draw(size, positions, 4)
        self.logits = self._draw(size, length, positions, 4)
        self.band_logits = self._draw(size, length, BAND, 4)
        self.outputs = self._draw(size, length, 3), self._draw(size, positions, 3)
        self.layers = {n: nn.Linear(3, 4) for n in ("simple_encoder", "simple_predictor", "joiner")}
        for layer in self.layers.values():
            layer.weight, layer.bias = self._draw(4, 3), self._draw(4)

    def _draw(self, *shape):
        return nn.Parameter(torch.tensor(self._random.randn(*shape)))

    def step_values(self, simple, pruned, ranges):
        leaves = [*self.outputs, *(p for x in self.layers.values() for p in x.parameters())]
        return [simple, *with_gradients(0.5 * simple + pruned, *leaves), ranges]


def with_gradients(loss, *leaves):
    return [loss, *torch.autograd.grad(loss.sum(), leaves)]


def function_values(k2, variant):
    case = Case(BATCH)
    targets, frames, tokens = case.transcripts
    boundary = torch.stack([0 * tokens, 0 * frames, tokens, frames], 1)
    options = {
        "symbols": targets,
        "termination_symbol": 0,
        "boundary": boundary,
        "rnnt_type": variant,
        "delay_penalty": 0.05,
        "reduction": "none",
    }
    smoothed, (symbol, blank) = k2.rnnt_loss_smoothed(
        case.lm, case.am, lm_only_scale=0.25, am_only_scale=0, return_grad=True, **options
    )
    ranges = k2.get_rnnt_prune_ranges(symbol, blank, boundary, BAND)
    pruned = k2.rnnt_loss_pruned(case.band_logits, ranges=ranges, **options)
    frame_count = blank.shape[2]
    return [
        *with_gradients(k2.rnnt_loss(case.logits, **options), case.logits),
        *with_gradients(k2.rnnt_loss_simple(case.lm, case.am, **options), case.am, case.lm),
        *with_gradients(smoothed, case.am, case.lm),
        *with_gradients(pruned, case.band_logits),
        blank.mT,
        symbol[..., :frame_count].mT,
        ranges,
    ]


def main(output):
    backend = runpy.run_path(str(Path(__file__).parents[2] / "mctrain/losses/k2_backend.py"))
    values = {f"functions.{v}": function_values(backend["k2"], v) for v in VARIANTS}
    for name, (shapes, options) in STEPS.items():
        case = Case(shapes)
        settings = {**case.layers, **STEP_DEFAULTS, **options}
        step = backend["k2_loss_step"]
        simple, pruned, ranges = step(*case.outputs, *case.transcripts, **settings)
        values[f"step.{name}"] = case.step_values(simple.sum(), pruned.sum(), ranges)
    # One flat array a case keeps the file small.
    flat = {key: [x.detach().double().flatten() for x in each] for key, each in values.items()}
    np.savez_compressed(output, **{key: torch.cat(each).numpy() for key, each in flat.items()})


if __name__ == "__main__":
    main(sys.argv[1])
