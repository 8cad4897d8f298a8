"""The `reduction` option of the losses."""

from torch import Tensor

from mctrain.tensor_checks import check_choice


def reduce(losses: Tensor, reduction: str) -> Tensor:
    check_reduction(reduction)
    return losses.sum() if reduction == "sum" else losses


def check_reduction(reduction: str) -> None:
    check_choice("reduction", reduction, ("none", "sum"))
