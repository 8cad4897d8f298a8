"""The pruned transducer loss, and the simple one that a head may have beside it."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from mctrain.errors import UserError
from mctrain.lattice import transducer_paths
from mctrain.losses import HeadInputs, StepLosses, pruned_loss_steps, simple_rnnt_loss
from mctrain.models.objective import Rows
from mctrain.models.transducer import Transducer
from mctrain.training.objectives.terms import HeadRows, Step, Term


def terms(heads: Mapping[str, HeadRows], step: Step) -> dict[str, list[Term]]:
    """For each head that has a transducer. Those that the loss step suits take it together."""
    inputs, by_head = {}, {}
    for name, part in heads.items():
        if isinstance(output := part.head.output(), Transducer):
            if output.spec.has_simple and output.spec.activation == "tanh" and not output.durations:
                inputs[name] = _inputs(output, part.rows)
            else:
                by_head[name] = _joiner_terms(output, part, step)
    losses = pruned_loss_steps(list(inputs.values()), step.loss, step.keeps_paths) if inputs else []
    return by_head | {
        name: _terms(heads[name], each, step) for name, each in zip(inputs, losses, strict=True)
    }


def _inputs(output: Transducer, rows: Rows) -> HeadInputs:
    return HeadInputs(
        output.encoder_projection(rows.encoded),
        output.predictor.along(rows.targets),
        *rows.transcripts,
        output.simple_encoder,
        output.simple_predictor,
        output.joiner,
    )


def _terms(part: HeadRows, losses: StepLosses, step: Step) -> list[Term]:
    weight, shares = part.config.transducer.weight, step.loss.weights(step.number)
    pruned = Term("pruned", losses.utterance_pruned, weight * shares["pruned"], losses.pruned)
    if losses.arcs is not None:
        ranges, lengths = losses.ranges, part.rows.transcripts[1:]
        paths = transducer_paths(losses.arcs, ranges, *lengths, step.loss.variant)
        pruned = replace(pruned, paths=paths, ranges=ranges.unbind())
    return [
        pruned,
        Term("simple", losses.utterance_simple, weight * shares["simple"], losses.simple),
    ]


def _joiner_terms(output: Transducer, part: HeadRows, step: Step) -> list[Term]:
    """The joiner finds its own cells. With no simple loss to lead, it needs no warm-up."""
    rows, loss, weight = part.rows, step.loss, part.config.transducer.weight
    if loss.backend != "native":
        raise UserError(
            f"loss.backend={loss.backend} cannot train head {part.head.name}, which is pretrained "
            "or has durations or a ReLU joiner. Use loss.backend=native."
        )
    sides = output.encoder_projection(rows.encoded), output.predictor.along(rows.targets)
    variant, sigma = ("regular", loss.sigma) if output.durations else (loss.variant, 0.0)
    result = output.losses(
        *sides,
        *rows.transcripts,
        band=loss.band,
        variant=variant,
        sigma=sigma,
        delay_penalty=loss.delay_penalty,
    )
    pruned = Term("pruned", result.losses, weight)
    if step.keeps_paths:
        paths = transducer_paths(
            result.arcs, None, *rows.transcripts[1:], variant, output.durations
        )
        is_kept = result.arcs[0].isfinite()
        positions = torch.arange(is_kept.shape[2], device=is_kept.device)
        first, last = positions.where(is_kept, len(positions)), positions.where(is_kept, -1)
        ranges = torch.stack([first.amin(2), last.amax(2)], 2)  # the ends, which pictures need
        pruned = replace(pruned, paths=paths, ranges=ranges.unbind())
    if not output.spec.has_simple:
        return [pruned]
    simple, _ = simple_rnnt_loss(
        output.simple_encoder(sides[0]),
        output.simple_predictor(sides[1]),
        *rows.transcripts,
        lm_scale=loss.lm_scale,
        am_scale=loss.am_scale,
        variant=loss.variant,
        delay_penalty=loss.delay_penalty,
    )
    shares = loss.weights(step.number)
    return [
        replace(pruned, weight=weight * shares["pruned"]),
        Term("simple", simple, weight * shares["simple"]),
    ]
