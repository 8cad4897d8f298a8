"""From a config to indexed corpora, tokenizers and a planner. None of it reads audio."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch

from mctrain.data.corpus import Corpus
from mctrain.data.source import source_list
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.mixing.limits import Limits
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Columns, Pool
from mctrain.mixing.quotas import is_trained
from mctrain.models.recognizer import ModelSpec
from mctrain.text.tokenizer import Tokenizer
from mctrain.training.config import Config
from mctrain.training.heads import head_specs


@dataclass(frozen=True)
class Setup:
    spec: ModelSpec
    corpora: list[Corpus]  # those that are trained on: one for each of the planner's pools
    planner: Planner
    unknown_rates: dict[str, float]  # the share of each one's tokens that are <unk>

    @classmethod
    def prepare(cls, config: Config, spec: ModelSpec | None = None) -> Self:
        """A resumed run gives its `spec`, and so keeps the tokenizers that it began with."""
        _check_paths(config)
        corpora = dict(_training_corpora(config))
        with torch.device("meta"):  # only its contract is wanted
            encoder = config.encoder.build(Frontend.mel_bins)
        frontend = spec.frontend if spec else Frontend(encoder.takes)
        spec = spec or ModelSpec(
            frontend, config.encoder, head_specs(config, corpora, encoder.frame_seconds)
        )
        heads = {head.name: head for head in spec.heads}
        limits = Limits(config.batch, config.augment.speeds, partial(encoder.frames_in, frontend))
        trained = [c for c in corpora.values() if is_trained(config.corpora[c.name].weight)]
        pools, unknown_rates = [], {}
        for corpus in trained:
            head = heads[config.head_of(corpus.name)]
            tokenizer = Tokenizer(head.tokenizer)
            counts = corpus.token_counts(head.text, tokenizer)
            unknown_rates[corpus.name] = float(counts.unknowns.sum() / max(counts.tokens.sum(), 1))
            min_frames = counts.tokens
            for output in filter(None, (head.ctc, head.mmi)):
                needed = output.min_frames(tokenizer.size, counts.tokens, counts.repeats)
                min_frames = np.maximum(min_frames, needed)
            columns = Columns(corpus.seconds, counts.tokens, min_frames, ~corpus.has_features)
            pool = Pool.screen(corpus.name, columns, corpus.rows, limits)
            pools.append(replace(pool, filtered={**corpus.dropped, **pool.filtered}))
        weights = [config.corpora[corpus.name].weight for corpus in trained]
        planner = Planner(pools, weights, config.mix, limits, config.seed)
        return cls(spec, trained, planner, unknown_rates)


def _check_paths(config: Config) -> None:
    """Name all that is missing at once, before any of the rest is indexed."""
    lines, from_recipe = [], False
    for name, corpus in config.corpora.items():
        missing = [
            f"corpora.{name}.{role}: {source.path} does not exist."
            for role in ("train", "valid", "test")
            for source in source_list(getattr(corpus, role))
            if not source.is_synthetic and not Path(source.path).exists()
        ]
        lines += missing
        if missing and corpus.download:
            lines.append(f"  Get {name} from {corpus.download}")
            from_recipe = True
    if from_recipe:
        lines.append(f"Recipes look under data_root, which is {config.data_root}.")
    if lines:
        raise UserError("\n".join(lines))


def _training_corpora(config: Config) -> Iterator[tuple[str, Corpus]]:
    held_out = {name: where.hold_out for name, where in config.validation_sets().items()}
    for name, settings in config.corpora.items():
        if settings.train:
            corpus = Corpus.open(name, source_list(settings.train), config.data)
            share = held_out.get(name)
            yield name, corpus.hold_out(share)[0] if share else corpus
