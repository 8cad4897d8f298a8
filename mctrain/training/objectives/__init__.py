"""What training minimises. An objective gives the terms of the outputs that it knows."""

from dataclasses import replace

from mctrain.models.head import Head
from mctrain.training.objectives import ctc, timing, transducer
from mctrain.training.objectives.terms import LossConfig, Rows, Step, Term, weighted_sum

__all__ = ["LossConfig", "Rows", "Step", "Term", "head_terms", "weighted_sum"]

# In the order of a head's outputs, so that the first term is of the one that decodes.
OBJECTIVES = (transducer.terms, ctc.terms, timing.terms)


def head_terms(head: Head, rows: Rows, step: Step) -> list[Term]:
    terms = (term for objective in OBJECTIVES for term in objective(head, rows, step))
    return [replace(term, weight=step.head.weight * term.weight) for term in terms]
