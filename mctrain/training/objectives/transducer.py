"""The pruned transducer loss, and the simple one that gives it its bounds."""

from collections.abc import Mapping
from dataclasses import replace

from mctrain.lattice import transducer_paths
from mctrain.losses import HeadInputs, StepLosses, pruned_loss_steps
from mctrain.models.objective import Rows
from mctrain.models.transducer import Transducer
from mctrain.training.objectives.terms import HeadRows, Step, Term


def terms(heads: Mapping[str, HeadRows], step: Step) -> dict[str, list[Term]]:
    """For each head that has a transducer. All go through the recursions together."""
    inputs = {
        name: _inputs(output, part.rows)
        for name, part in heads.items()
        if isinstance(output := part.head.output(), Transducer)
    }
    losses = pruned_loss_steps(list(inputs.values()), step.loss, step.keeps_paths) if inputs else []
    return {
        name: _terms(heads[name], each, step) for name, each in zip(inputs, losses, strict=True)
    }


def _inputs(output: Transducer, rows: Rows) -> HeadInputs:
    contexts = output.predictor.contexts(rows.targets).contiguous()
    return HeadInputs(
        output.encoder_projection(rows.encoded),
        output.predictor(contexts.to(rows.encoded.device, non_blocking=True)),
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
