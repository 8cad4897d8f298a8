"""The whole pruned loss step: projections, simple loss, bounds, joiner and pruned loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from mctrain.losses.band import Band
from mctrain.losses.bounds import passable_width, prune_ranges
from mctrain.losses.fused import joiner_band, solve_joiner
from mctrain.losses.gradients import needs_gradients
from mctrain.losses.groupwise import product_dtype
from mctrain.losses.projected import solve_simple
from mctrain.losses.recursion import Recursion
from mctrain.losses.simple import SimpleLoss
from mctrain.losses.solution import differentiable_sums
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
    """The two losses, each summed over the batch, and the ranges (B,T,R) of the pruned one."""

    simple: Tensor
    pruned: Tensor
    utterance_simple: Tensor  # (B), without gradients
    utterance_pruned: Tensor
    ranges: Tensor
    arcs: Tensor | None = None  # (2,B,T,R): each cell's log-probabilities of blank and its token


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


def pruned_loss_steps(
    heads: Sequence[HeadInputs], config: PrunedLossConfig, keep_arcs: bool = False
) -> list[StepLosses]:
    """Return `pruned_loss_step` of each of `heads`, which may differ in any size."""
    return [pruned_loss_step(**vars(head), config=config, keep_arcs=keep_arcs) for head in heads]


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
    The native backend reads their `weight` and `bias`, and does not call them. With `keep_arcs` it
    also returns the scores of the pruned lattice, for `mctrain.lattice.transducer_paths`.
    """
    inputs, lengths = (encoder_out, predictor_out), (frame_lengths, target_lengths)
    band = joiner_band(*inputs, joiner.weight, joiner.bias, targets, *lengths)
    layers = {"simple_encoder": simple_encoder, "simple_predictor": simple_predictor}
    for name, layer in layers.items():
        check_floats(f"{name}.weight", layer.weight, "V,J", *joiner.weight.shape)
        check_device(band.device, **{name: layer.weight})
    if config.backend == "native":
        return _native_step(band, inputs, lengths, [*layers.values(), joiner], config, keep_arcs)

    from mctrain.losses.k2_backend import k2_loss_step

    simple, pruned, ranges = k2_loss_step(
        *inputs,
        targets,
        *lengths,
        simple_encoder=simple_encoder,
        simple_predictor=simple_predictor,
        joiner=joiner,
        band=max(config.band, passable_width(band.frame_lengths, band.target_lengths)),
        lm_scale=config.lm_scale,
        am_scale=config.am_scale,
        variant=config.variant,
        delay_penalty=config.delay_penalty,
    )
    return StepLosses(simple.sum(), pruned.sum(), simple.detach(), pruned.detach(), ranges)


def _native_step(
    band: Band,
    inputs: tuple[Tensor, Tensor],
    lengths: tuple[Tensor, Tensor],
    layers: list[nn.Linear],
    config: PrunedLossConfig,
    keep_arcs: bool,
) -> StepLosses:
    *simple_layers, joiner = layers
    loss = _simple_loss(config)
    parameters = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
    differentiate = needs_gradients(*inputs, *parameters)
    dtype = product_dtype(band, *inputs, *parameters[::2])

    simple, occupancy = solve_simple(loss, band, dtype, inputs, simple_layers, differentiate)
    ranges = prune_ranges(occupancy, *lengths, config.band)
    del occupancy
    weights = torch.ones_like(simple.losses) if differentiate else None
    band, layer = band.pruned(ranges), (joiner.weight, joiner.bias)
    arcs = simple.losses.new_zeros(2, *ranges.shape) if keep_arcs else None
    pruned = solve_joiner(band, loss.recursion, dtype, inputs, layer, weights, arcs)
    sums = differentiable_sums([simple, pruned], inputs, parameters)
    return StepLosses(sums[0], sums[1], simple.losses, pruned.losses, ranges, arcs)


def _simple_loss(config: PrunedLossConfig) -> SimpleLoss:
    recursion = Recursion(config.variant, config.delay_penalty)
    return SimpleLoss(config.lm_scale, config.am_scale, recursion)
