"""Wrong arguments are refused by name, and the package stands alone."""

import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from inspect import signature
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from mctrain import losses
from tests.losses.problems import Problem, assert_agree

ROOT = Path(__file__).parents[2]
FUNCTIONS = [
    losses.rnnt_loss,
    losses.simple_rnnt_loss,
    losses.prune_ranges,
    losses.pruned_rnnt_loss,
    losses.fused_pruned_rnnt_loss,
    losses.pruned_loss_step,
]

# An argument, and a function from its right value to a wrong one.
FAULTS = {
    "logits": [lambda x: x[0], lambda x: x.long(), lambda x: x[..., :0]],
    "am": [lambda x: x[0], lambda x: x[:, :0]],
    "lm": [lambda x: x[:, 1:], lambda x: x[..., 1:], lambda x: x.to("meta")],
    "encoder_out": [lambda x: x[0], lambda x: x.int()],
    "predictor_out": [lambda x: x[:, 1:], lambda x: x[:1], lambda x: x[..., 1:]],
    "weight": [lambda x: x.T, lambda x: x[:0], lambda x: x.to("meta")],
    "bias": [lambda x: x[1:]],
    "simple_encoder": [lambda _: nn.Linear(4, 7)],
    "simple_predictor": [lambda _: nn.Linear(5, 6)],
    "targets": [
        lambda x: x[:1],
        lambda x: x.float(),
        lambda x: x.tolist(),
        torch.zeros_like,
        lambda x: -x,
        lambda x: torch.full_like(x, 6),
    ],
    "frame_lengths": [lambda x: x[:1], lambda x: x + 1, torch.zeros_like, lambda x: x.float()],
    "target_lengths": [lambda x: x[:, None], lambda x: x + 1, lambda x: -x],
    "ranges": [
        lambda x: x[:, 1:],
        lambda x: x[..., :0],
        lambda x: x - 1,
        lambda x: x + 9,
        lambda x: x.flip(2),
    ],
    "occupancy": [lambda x: (x.blank, x.symbol), lambda x: losses.Occupancy(x.blank, x.symbol[0])],
    "width": [lambda _: 1, lambda _: 2.5],
    "variant": [lambda _: "monotonic"],
    "reduction": [lambda _: "mean"],
    "delay_penalty": [lambda _: -0.1, lambda _: torch.nan],
    "lm_scale": [lambda _: -0.1, lambda _: 1.5],
    "am_scale": [lambda _: -0.1, lambda _: 0.8],
}


def right_arguments(function):
    torch.manual_seed(0)
    problem = Problem.draw([(5, 3), (4, 1)])
    (am, lm), ranges, joiner = problem.am_and_lm(), problem.ranges(2), problem.layers.joiner
    known = {
        **vars(problem),
        **problem.layers,
        "logits": problem.logits(None if function is losses.rnnt_loss else ranges),
        "am": am,
        "lm": lm,
        "weight": joiner.weight,
        "bias": joiner.bias,
        "ranges": ranges,
        "occupancy": losses.simple_rnnt_loss(am, lm, *problem.transcripts)[1],
        "lm_scale": 0.25,
        "config": losses.PrunedLossConfig(),
    }
    return {name: known.get(name, p.default) for name, p in signature(function).parameters.items()}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_wrong_argument_is_refused_by_name(function):
    arguments = right_arguments(function)
    function(**arguments)
    for name in sorted(arguments.keys() & FAULTS.keys()):
        for spoil in FAULTS[name]:
            with pytest.raises(ValueError, match=rf"^{name}\b"):
                function(**{**arguments, name: spoil(arguments[name])})


def test_a_wrong_token_is_located():
    arguments = right_arguments(losses.rnnt_loss)
    arguments["targets"][0, 2] = 41
    message = "targets[0, 2] must be a token id between 1 and 5; got 41"
    with pytest.raises(ValueError, match=re.escape(message)):
        losses.rnnt_loss(**arguments)


@pytest.mark.parametrize(
    "setting",
    [
        {"band": 1},
        {"lm_scale": 2},
        {"am_scale": 0.9},
        {"variant": "x"},
        {"delay_penalty": -1},
        {"backend": "x"},
    ],
    ids=str,
)
def test_a_wrong_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=rf"^{next(iter(setting))} must"):
        losses.PrunedLossConfig(**setting)


def test_k2_backend_without_k2_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "k2", None)
    with pytest.raises(ValueError, match=r"^backend .* Install .*k2-fsa"):
        losses.PrunedLossConfig(backend="k2")


def test_k2_backend_hands_every_setting_to_k2(monkeypatch):
    calls = {}

    def recorder(name, result):
        return lambda *given, **named: calls.update({name: (given, named)}) or result

    ranges, cells = torch.zeros(1, 10, 6), torch.zeros(1, 10, 6, 4, dtype=torch.float64)
    k2 = SimpleNamespace(
        __spec__=ModuleSpec("k2", None),
        rnnt_loss_smoothed=recorder("simple", (torch.ones(1), (None, None))),
        get_rnnt_prune_ranges=recorder("ranges", ranges),
        do_rnnt_pruning=recorder("pruning", (cells, cells)),
        rnnt_loss_pruned=recorder("pruned", torch.full((1,), 2.0)),
    )
    monkeypatch.setitem(sys.modules, "k2", k2)
    monkeypatch.setattr("mctrain.losses.k2_backend.k2", k2)
    step = Problem.draw([(2, 10)]).step(
        backend="k2", band=3, lm_scale=0.2, am_scale=0.1, variant="modified", delay_penalty=0.3
    )
    assert (step.simple, step.pruned, step.ranges.shape) == (1.0, 2.0, (1, 2, 6))
    shared = {"rnnt_type": "modified", "delay_penalty": 0.3}.items()
    assert calls["simple"][1].items() >= shared | {("lm_only_scale", 0.2), ("am_only_scale", 0.1)}
    assert calls["pruned"][1].items() >= shared
    assert calls["ranges"][0][-1] == 6


@pytest.mark.parametrize("fault", ["targets", "ranges"])
def test_where_raising_would_stall_a_bad_index_gives_that_utterance_nan(device, fault, monkeypatch):
    if device.type == "cpu":  # take the way of tensors on a device
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    problem = Problem.draw([(5, 3), (4, 2), (3, 1)], device)
    ranges = problem.ranges(3)
    clean = problem.fused(ranges)
    {"targets": problem.targets, "ranges": ranges}[fault][1, 1] = 2**40
    loss = problem.fused(ranges)
    (grad,) = torch.autograd.grad(loss.sum(), problem.encoder_out)
    assert loss.isnan().tolist() == grad.isnan().any((1, 2)).tolist() == [False, True, False]
    assert_agree([loss[::2]], [clean[::2]])


def test_losses_need_no_trainer_and_no_triton():
    script = """
import sys
sys.modules.update(dict.fromkeys(["triton", "pytorch_lightning", "hydra", "lhotse", "k2"]))
import torch
from mctrain.kernels import kernels_for, reference
from tests.losses.problems import Problem
assert kernels_for(torch.device("cuda")) is reference
Problem.draw([(4, 2)], dtype=torch.float32).step().pruned.backward()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_the_manuals_examples_run():
    manual = (ROOT / "docs/loss.md").read_text()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert_agree([names["simple"].sum()], [names["losses"].simple], 1e-5)
