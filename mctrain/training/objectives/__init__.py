"""What training minimises: the terms of each head's loss on its rows of a batch."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from mctrain.config.schema import Config
from mctrain.errors import UserError
from mctrain.models.objective import Rows
from mctrain.models.recognizer import Recognizer
from mctrain.training.objectives import ctc, timing, transducer
from mctrain.training.objectives.terms import HeadLosses, HeadRows, Step, Term, weighted_sum

__all__ = ["HeadLosses", "HeadRows", "Step", "Term", "batch_losses", "head_terms", "weighted_sum"]


def batch_losses(
    model: Recognizer, config: Config, origins: tuple[str, ...], rows: Rows, step: Step
) -> list[HeadLosses]:
    """The losses of each head that has rows. It runs once, whatever corpora they are of."""
    by_head: dict[str, list[int]] = {}
    for row in rows.feasible().nonzero()[:, 0].tolist():
        by_head.setdefault(config.head_of(origins[row]), []).append(row)
    settings = config.head_configs()
    heads = {
        name: HeadRows(model.head(name), settings[name], rows.select(torch.tensor(numbers)))
        for name, numbers in by_head.items()
    }
    return [
        HeadLosses(name, by_head[name], heads[name].rows.frame_lengths.numpy(), terms)
        for name, terms in head_terms(heads, step).items()
    ]


def head_terms(heads: Mapping[str, HeadRows], step: Step) -> dict[str, list[Term]]:
    """Each head's terms, in the order of its outputs. So the first is of the one that decodes."""
    by_head, transducers = {}, transducer.terms(heads, step)
    for name, part in heads.items():
        terms = [*transducers.get(name, []), *ctc.terms(part, step), *timing.terms(part)]
        for key, objective in part.head.objectives.items():
            losses, shape = objective(part.rows), tuple(part.rows.frame_lengths.shape)
            if losses.shape != shape:
                raise UserError(
                    f"the objective {key} must return a loss for each row, of shape {shape}, but "
                    f"returns {tuple(losses.shape)}."
                )
            terms.append(Term(key, losses, part.config.objective_weight(key)))
        by_head[name] = [replace(term, weight=part.config.weight * term.weight) for term in terms]
    return by_head
