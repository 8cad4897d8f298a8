"""Builds the optimiser and the scheduler that a config names, and gives them a stored state."""

import hashlib
import warnings
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from mctrain.config.schema import Config
from mctrain.config.targets import build
from mctrain.models.checkpoint import Checkpoint
from mctrain.training.optim.schedules import Schedule


def build_optimizer(module: nn.Module, config: Config) -> Optimizer:
    """For the parameters of `module`, whose `model.encoder` may have a rate of its own.

    Biases and norms do not decay. The first group, the encoder's matrices, is marked for Muon.
    """
    optim, named = config.optim, dict(module.named_parameters())
    encoder = [p for name, p in named.items() if name.startswith("model.encoder.")]
    heads = [p for name, p in named.items() if not name.startswith("model.encoder.")]
    rest, encoder_rate = [p for p in encoder if p.ndim != 2], optim.lr * optim.encoder_lr_scale
    matrices = [p for p in encoder if p.ndim == 2]
    groups = [{"name": "encoder_matrices", "params": matrices, "lr": encoder_rate, "muon": True}]
    parts = {"encoder": (rest, encoder_rate), "heads": (heads, optim.lr)}
    if encoder_rate == optim.lr:  # each group costs launches
        parts = {"other": (rest + heads, optim.lr)}
    for name, (parameters, rate) in parts.items():
        weights, biases = (
            [p for p in parameters if (p.ndim > 1) == is_w] for is_w in (True, False)
        )
        groups += [
            {"name": f"{name}_weights", "params": weights, "lr": rate},
            {"name": f"{name}_biases", "params": biases, "lr": rate, "weight_decay": 0.0},
        ]
    groups = [{"weight_decay": optim.weight_decay, **group} for group in groups if group["params"]]
    # A fused optimiser can skip a step by a flag on the device, so the host need not wait for it.
    # Fused SGD fails on a head that was idle in the first step.
    is_sgd = str(config.optimizer.get("_target_")).endswith(".SGD")
    fused = {} if is_sgd or config.optimizer.get("foreach") else {"fused": True}
    return build("optimizer", config.optimizer, Optimizer, groups, lr=optim.lr, **fused)


def build_scheduler(optimizer: Optimizer, config: Config) -> LRScheduler:
    shared = {"warmup_steps": config.optim.warmup_steps, "decay_share": config.optim.decay_share}
    return build("scheduler", config.scheduler, LRScheduler, optimizer, **shared)


def describe(optimizer: Optimizer, module: nn.Module, config: Config) -> dict[str, Any]:
    """What `restore` needs to know of an optimiser, beside its state."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    settings = repr((config.optim, config.optimizer, config.scheduler))
    return {
        "kind": type(optimizer).__name__,
        "parameters": [names[p] for group in optimizer.param_groups for p in group["params"]],
        "digest": hashlib.sha256(settings.encode()).hexdigest(),
    }


def restore(scheduler: LRScheduler, module: nn.Module, config: Config, stored: Checkpoint) -> None:
    """Give a new scheduler and its optimiser the state in a checkpoint.

    If their settings have changed, the new ones hold from here on. Each parameter keeps its
    moments, unless the optimiser is of another class.
    """
    optimizer, [state] = scheduler.optimizer, stored["optimizer_states"]
    before, now = stored["training"]["optimizer"], describe(optimizer, module, config)
    if before == now:
        optimizer.load_state_dict(state)
        scheduler.load_state_dict(stored["lr_schedulers"][0])
        return
    if before["kind"] == now["kind"]:
        by_name = {before["parameters"][number]: s for number, s in state["state"].items()}
        moments = {n: by_name[name] for n, name in enumerate(now["parameters"]) if name in by_name}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    if not isinstance(scheduler, Schedule | ReduceLROnPlateau):
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
            for _ in range(stored["global_step"]):
                scheduler.step()
