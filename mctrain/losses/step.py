"""The whole pruned loss step: projections, simple loss, bounds, joiner and pruned loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from mctrain.kernels.autograd import needs_gradients
from mctrain.losses.compiled_step import compiled_step
from mctrain.losses.fused import check_joiner
from mctrain.losses.groups import Head
from mctrain.losses.passes import passes, run_pass
from mctrain.losses.recursion import Recursion
from mctrain.losses.simple import SimpleLoss
from mctrain.losses.transcripts import Transcripts
from mctrain.tensor_checks import check_choice, check_device, check_floats, check_width


@dataclass
class PrunedLossConfig:
    """The options of `pruned_loss_step`."""

    band: int = 5  # text positions kept for each frame
    lm_scale: float = 0.25
    am_scale: float = 0.0
    variant: str = "regular"  # regular | modified | constrained
    delay_penalty: float = 0.0
    backend: str = "native"  # native | k2

    def __post_init__(self) -> None:
        check_width("band", self.band)
        _simple_loss(self)
        check_choice("backend", self.backend, ("native", "k2"))
        if self.backend == "k2" and find_spec("k2") is None:
            raise ValueError(
                "backend is k2, but k2 is not installed. Install the k2 wheel built for your exact "
                "torch version (https://k2-fsa.github.io/k2/installation/), or use backend=native."
            )


@dataclass(frozen=True)
class StepLosses:
    """The simple and the pruned loss, and the bounds of the pruned one."""

    simple: Tensor  # summed over the batch
    pruned: Tensor
    utterance_simple: Tensor  # (B), without gradients
    utterance_pruned: Tensor
    starts: Tensor  # (B,T): each frame's first text position
    width: int | Tensor  # R. Under torch.compile it is a tensor, if the lengths can change it.
    arcs: Tensor | None = None  # (2,B,T,R): each cell's log-probabilities of blank and its token

    @property
    def ranges(self) -> Tensor:
        """(B,T,R): each frame's text positions."""
        return self.starts[..., None] + torch.arange(int(self.width), device=self.starts.device)


@dataclass(frozen=True)
class HeadInputs:
    """One head's arguments of `pruned_loss_step`."""

    encoder_out: Tensor
    predictor_out: Tensor
    targets: Tensor
    frame_lengths: Tensor
    target_lengths: Tensor
    simple_encoder: nn.Linear
    simple_predictor: nn.Linear
    joiner: nn.Linear


def pruned_loss_step(
    encoder_out: Tensor,
    predictor_out: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    simple_encoder: nn.Linear,
    simple_predictor: nn.Linear,
    joiner: nn.Linear,
    config: PrunedLossConfig,
    keep_arcs: bool = False,
) -> StepLosses:
    """Return both losses of a pruned transducer, from (B,T,J), (B,U+1,J) and `targets` (B,U).

    The simple joiner is `simple_encoder(encoder_out[t]) + simple_predictor(predictor_out[u])`, and
    the full one `joiner(tanh(encoder_out[t] + predictor_out[u]))`. All three layers map J to V.
    `frame_lengths` and `target_lengths` (B) are best kept on the CPU, as are the targets.
    The native backend reads the layers' `weight` and `bias`, and does not call them. With
    `keep_arcs` it also returns the pruned lattice's scores, for `mctrain.lattice.transducer_paths`.
    """
    tensors = encoder_out, predictor_out, targets, frame_lengths, target_lengths
    head = HeadInputs(*tensors, simple_encoder, simple_predictor, joiner)
    return pruned_loss_steps([head], config, keep_arcs)[0]


def pruned_loss_steps(
    heads: Sequence[HeadInputs], config: PrunedLossConfig, keep_arcs: bool = False
) -> list[StepLosses]:
    """Return `pruned_loss_step` of each of `heads`, which may differ in any size.

    On a GPU, heads of one J and of like V share all kernels but their layers' matrix products.
    """
    checked = [_checked(inputs) for inputs in heads]
    labels = [(x.targets, x.frame_lengths, x.target_lengths) for x in heads]
    if config.backend == "native" and torch.compiler.is_compiling():
        return [
            StepLosses(*compiled_step(head, given, _simple_loss(config), config.band, keep_arcs))
            for head, given in zip(checked, labels, strict=True)
        ]
    transcripts = [
        Transcripts.checked(head.encoder_out, head.vocabulary, *given)
        for head, given in zip(checked, labels, strict=True)
    ]
    if config.backend == "k2":
        return [_k2_step(*pair, config) for pair in zip(heads, transcripts, strict=True)]

    widths = [x.band_width(config.band, config.variant) for x in transcripts]
    steps: dict[int, StepLosses] = {}
    for numbers in passes(checked, widths):
        members, width = [checked[n] for n in numbers], widths[numbers[0]]
        joined = Transcripts.joined([transcripts[n] for n in numbers])
        differentiate = needs_gradients(*(leaf for head in members for leaf in head.leaves))
        options = _simple_loss(config), width, members[0].product_dtype(), differentiate, keep_arcs
        done = run_pass(members, joined, *options)
        sums, first = iter(done.result.sums(members)), 0
        for number, head in zip(numbers, members, strict=True):
            size, frames, _ = head.encoder_out.shape
            kept = min(width, head.predictor_out.shape[1])
            rows, first = slice(first, first + size), first + size
            simple, pruned = done.result.losses[rows].unbind(1)
            arcs = None if done.arcs is None else done.arcs[:, rows, :frames, :kept]
            starts = done.starts[rows, :frames]
            steps[number] = StepLosses(next(sums), next(sums), simple, pruned, starts, kept, arcs)
    return [steps[number] for number in range(len(heads))]


def _checked(inputs: HeadInputs) -> Head:
    joiner = inputs.joiner
    check_joiner(
        inputs.encoder_out, inputs.predictor_out, joiner.weight, joiner.bias, inputs.targets
    )
    layers = {"simple_encoder": inputs.simple_encoder, "simple_predictor": inputs.simple_predictor}
    for name, layer in layers.items():
        check_floats(f"{name}.weight", layer.weight, "V,J", *joiner.weight.shape)
        check_device(inputs.encoder_out.device, **{name: layer.weight})
    pairs = [(layer.weight, layer.bias) for layer in (*layers.values(), joiner)]
    return Head(inputs.encoder_out, inputs.predictor_out, pairs)


def _k2_step(inputs: HeadInputs, transcripts: Transcripts, config: PrunedLossConfig) -> StepLosses:
    from mctrain.losses.k2_backend import k2_loss_step

    simple, pruned, ranges = k2_loss_step(
        **vars(inputs),
        band=transcripts.band_width(config.band, "regular"),
        lm_scale=config.lm_scale,
        am_scale=config.am_scale,
        variant=config.variant,
        delay_penalty=config.delay_penalty,
    )
    utterances = simple.detach(), pruned.detach()
    return StepLosses(simple.sum(), pruned.sum(), *utterances, ranges[..., 0], ranges.shape[2])


def _simple_loss(config: PrunedLossConfig) -> SimpleLoss:
    recursion = Recursion(config.variant, config.delay_penalty)
    return SimpleLoss(config.lm_scale, config.am_scale, recursion)
