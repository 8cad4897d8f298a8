"""Makes a run's model with its initial weights: new, pretrained, or those of a trained model."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from mctrain.config.schema import Config
from mctrain.data.batch import Request
from mctrain.errors import UserError
from mctrain.models.checkpoint import unpack
from mctrain.models.head import Head
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup

_FOR_ANY_VOCABULARY = re.compile(r"encoder_projection|duration_joiner|predictor\.(lstm|output)")
_STATISTICS_CUTS = 100  # of each corpus
_BEST_START = "nvidia/parakeet-tdt-0.6b-v3"
_MIN_STD = 0.1
_LITTLE_SECONDS = 1800


def initial_model(setup: Setup) -> tuple[Recognizer, list[str]]:
    """The model before the run's next step, and what there is to say of where it is from."""
    config = setup.config
    with torch.random.fork_rng([]):
        source = unpack(setup.source, Path(config.init_from or "")) if setup.source else None
        stored = source.state_dict() if source else setup.resumed and setup.resumed["weights"]
        torch.random.default_generator.manual_seed(config.seed)
        model = Recognizer(setup.spec, stored or None)
    if setup.resumed:
        return model, []
    if source:
        for name, original in _copies(config, source).items():
            _copy_weights(source.head(original), model.head(name))
        return model, list(_describe_transfer(model, source, config))
    if weights := model.spec.encoder.pretrained_state_dict():
        model.encoder.load_state_dict(weights)
        return model, ["The encoder starts from its pretrained weights"]
    model.input_mean[...], model.input_std[...] = _input_statistics(setup)
    is_little = sum(pool.seconds for pool in setup.pools) < _LITTLE_SECONDS
    advice = f"So little audio seldom teaches a new model. Try init_from={_BEST_START}"
    return model, [advice] if is_little else []


def _copies(config: Config, source: Recognizer) -> dict[str, str]:
    """The new heads that start as copies, with the names of their originals."""
    old, heads = {head.name for head in source.heads}, config.head_configs().items()
    return {name: head.copy_of for name, head in heads if head.copy_of and name not in old}


def _copy_weights(original: Head, copy: Head) -> None:
    weights = original.state_dict()
    if copy.tokenizer.model != original.tokenizer.model:
        weights = {name: w for name, w in weights.items() if _FOR_ANY_VOCABULARY.search(name)}
    copy.load_state_dict(weights, strict=False)


def _input_statistics(setup: Setup) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of the encoder's input, over a sample of the mix."""
    moments = torch.zeros(2, *setup.spec.frontend.row_shape, dtype=torch.float64)
    shares = setup.planner.quotas.shares(0)
    for corpus, pool, share in zip(setup.corpora, setup.pools, shares, strict=True):
        rows = replace(corpus, rows=pool.rows).sample(_STATISTICS_CUTS).rows
        batch = setup.dataset[Request(corpus.utterances(rows))]
        if not batch.origins:
            reason = batch.skipped[0].reason
            raise UserError(f"none of a sample of {corpus.name} is readable: {reason}")
        inputs = batch.inputs[torch.arange(batch.inputs.shape[1]) < batch.input_lengths[:, None]]
        moments += share * torch.stack([inputs.mean(dim=0), inputs.square().mean(dim=0)])
    mean, mean_square = moments
    return mean, (mean_square - mean**2).clamp(min=_MIN_STD**2).sqrt()


def _describe_transfer(model: Recognizer, source: Recognizer, config: Config) -> Iterator[str]:
    old, settings = {head.name: head for head in source.spec.heads}, config.head_configs()
    yield f"From {config.init_from}: the encoder, and the heads {', '.join(old)}"
    if origin := model.spec.origin:
        yield f"It will be derived from {origin}"
    if config.finetune == "adapters":
        count = sum(p.numel() for p in model.encoder.parameters() if p.requires_grad)
        yield f"Of the encoder only adapters learn, which have {count / 1e6:.1f} M parameters"
    if new := [name for name in settings if name not in {*old, *_copies(config, source)}]:
        yield f"New heads: {', '.join(new)}"
    for name, head in old.items():
        if name not in config.taught_heads():
            stays = f"Head {name} has no corpus to train on. It stays as it is"
            is_frozen = config.freeze_encoder is True
            yield stays if is_frozen else f"{stays}, but the encoder that it hears will change"
            continue
        if gained := [
            output for output in model.head(name).outputs if output not in head.outputs()
        ]:
            yield f"Head {name} gains new outputs: {', '.join(gained)}"
        for output in head.outputs():
            if not getattr(settings[name], output).weight:
                yield (
                    f"Head {name}'s {output} output is kept, but trains only if "
                    f"heads.{name}.{output}.weight is set"
                )
