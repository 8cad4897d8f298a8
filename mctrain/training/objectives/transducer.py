"""The pruned transducer loss, and the simple one that gives it its bounds."""

from collections.abc import Iterator
from dataclasses import replace

from mctrain.lattice import transducer_paths
from mctrain.losses import pruned_loss_step
from mctrain.models.head import Head
from mctrain.models.transducer import Transducer
from mctrain.training.objectives.terms import Rows, Step, Term


def terms(head: Head, rows: Rows, step: Step) -> Iterator[Term]:
    if not isinstance(model := head.output(), Transducer):
        return
    losses = pruned_loss_step(
        model.encoder_projection(rows.encoded),
        model.predictor(model.predictor.contexts(rows.targets)),
        *rows.transcripts,
        simple_encoder=model.simple_encoder,
        simple_predictor=model.simple_predictor,
        joiner=model.joiner,
        config=step.loss,
        keep_arcs=step.keeps_paths,
    )
    weight, shares = step.head.transducer.weight, step.loss.weights(step.number)
    pruned = Term("pruned", losses.pruned, weight * shares["pruned"])
    if losses.arcs is not None:
        paths = transducer_paths(
            losses.arcs, losses.ranges, *rows.transcripts[1:], step.loss.variant
        )
        pruned = replace(pruned, paths=paths, ranges=losses.ranges.unbind())
    yield pruned
    yield Term("simple", losses.simple, weight * shares["simple"])
