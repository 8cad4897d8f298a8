"""From a config to indexed corpora, tokenizers and a planner. None of it reads audio."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch

from mctrain.config.model_settings import model_changes
from mctrain.config.schema import Config
from mctrain.data.corpus import Corpus
from mctrain.data.dataset import BatchDataset
from mctrain.data.held_cuts import format_1_lots
from mctrain.data.identity import combined, labels
from mctrain.data.index import Index
from mctrain.data.noise import Noise
from mctrain.data.source import Source, source_list
from mctrain.errors import UserError, require
from mctrain.features.frontend import Frontend
from mctrain.mixing.columns import Computed
from mctrain.mixing.limits import Limits
from mctrain.mixing.planner import Planner
from mctrain.mixing.pool import Columns, Pool, in_blocks
from mctrain.models.checkpoint import Checkpoint, read_checkpoint, spec_of
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.encoder import Encoder
from mctrain.models.head import HeadSpec
from mctrain.models.recognizer import ModelSpec
from mctrain.prepare.heads import additions, head_specs
from mctrain.prepare.hold_out import HoldOuts, hold_out
from mctrain.text.tokenizer import Tokenizer

_SEGMENT_SECONDS = 4, 30


@dataclass(frozen=True)
class Setup:
    config: Config
    spec: ModelSpec
    corpora: list[Corpus]  # those that are trained on
    pools: list[Pool]  # one for each of them
    limits: Limits
    unknown_rates: dict[str, float]  # the share of each one's tokens that are <unk>
    hold_outs: HoldOuts
    indexes: dict[Source, Index]  # so that a run opens each source once
    source: Checkpoint | None = None  # the model that a new run starts from
    resumed: Checkpoint | None = None

    @classmethod
    def prepare(
        cls,
        config: Config,
        resumed: Checkpoint | None = None,
        opened: Mapping[str, Corpus] | None = None,
    ) -> Self:
        """Index the corpora, make the tokenizers, and filter the cuts.

        Args:
            config: The run's settings.
            resumed: Its last checkpoint, whose tokenizers it then keeps.
            opened: Its training corpora, if they are open already.
        """
        source = (
            read_checkpoint(Path(config.init_from)) if config.init_from and not resumed else None
        )
        base = (
            _checked_spec(config, earlier, bool(resumed))
            if (earlier := resumed or source)
            else None
        )
        indexes: dict[Source, Index] = {}
        hold_outs = hold_out(config, opened or _open(config, indexes), earlier, bool(resumed))
        corpora = hold_outs.training
        settings = base.encoder if base else config.encoder.resolved()
        with torch.device("meta"):  # only its contract is wanted
            encoder = settings.build(config.features.mel_bins)
        if missing := [a for a in ("takes", "frame_seconds", "width") if not hasattr(encoder, a)]:
            raise UserError(f"the encoder {type(encoder).__name__} lacks {', '.join(missing)}.")
        frontend = base.frontend if base else _frontend(config, encoder)
        heads = head_specs(config, corpora, encoder, base.heads if base else [])
        seconds = max(_segment_seconds(config, corpora), base.segment_seconds if base else 0)
        if base and (resumed or config.freeze_encoder is True):  # so that no old result changes
            seconds = base.segment_seconds
        normalizes_level = base.normalizes_level if base else frontend.kind == "fbank"
        origin, rank = base.origin if base else None, _adapter_rank(config)
        spec = ModelSpec(frontend, settings, heads, seconds, normalizes_level, origin, rank)
        by_name = {head.name: head for head in heads}
        limits = Limits(config.batch, config.augment.speeds, partial(encoder.frames_in, frontend))
        trained = [c for c in corpora.values() if config.is_trained(c.name)]
        pools, unknown_rates = [], {}
        for corpus in trained:
            speeds = config.augment_of(corpus.name).speeds
            head = by_name[config.head_of(corpus.name)]
            pool, rate = _pool(corpus, head, frontend, replace(limits, speeds=speeds))
            pools.append(pool)
            unknown_rates[corpus.name] = rate
        setup = cls(
            config, spec, trained, pools, limits, unknown_rates, hold_outs, indexes, source, resumed
        )
        if resumed and (confirmed := setup._unchanged_by_id(resumed)):
            return replace(setup, hold_outs=hold_outs.confirmed(confirmed))
        return setup

    @cached_property
    def dataset(self) -> BatchDataset:
        config = self.config
        heads = {head.name: (head.text, Tokenizer(head.tokenizer)) for head in self.spec.heads}
        text = {corpus: heads[config.head_of(corpus)] for corpus in config.corpora}
        noise = Noise.open(config.noise, config.data)
        return BatchDataset(self.spec.frontend, text, config.augment, noise)

    @cached_property
    def fingerprints(self) -> dict[str, int]:
        """For each corpus, a number that changes when the cuts that it trains on do.

        Ids and paths are no part of it, since they change when data moves.
        """
        fingerprints = {}
        for corpus, pool in zip(self.corpora, self.pools, strict=True):
            total = 0
            for rows, keys in replace(corpus, rows=pool.rows).key_chunks():
                total = zlib.crc32(combined(labels(keys), pool.columns.tokens[rows]).data, total)
            fingerprints[corpus.name] = total
        return fingerprints

    def changed_corpora(self, resumed: Checkpoint) -> list[str]:
        """The corpora whose training cuts are not those of the checkpoint `resumed`."""
        saved = resumed["MixDataModule"]
        changed = [
            n for n, cuts in saved.get("cuts", {}).items() if cuts != self.fingerprints.get(n)
        ]
        return changed + sorted(saved.get("cuts_by_id", {}).keys() - self._unchanged_by_id(resumed))

    def _unchanged_by_id(self, resumed: Checkpoint) -> set[str]:
        saved, unchanged = resumed.get("MixDataModule", {}).get("cuts_by_id", {}), set()
        for corpus, pool in zip(self.corpora, self.pools, strict=True):
            if corpus.name in saved:
                columns = format_1_lots(corpus), pool.columns.seconds, pool.columns.tokens
                if saved[corpus.name] == sum(
                    zlib.crc32(column[pool.rows].data) for column in columns
                ):
                    unchanged.add(corpus.name)
        return unchanged

    @cached_property
    def planner(self) -> Planner:
        weights = [self.config.corpora[corpus.name].weight for corpus in self.corpora]
        config = self.config
        return Planner(self.pools, weights, config.mix, self.limits, config.seed, config.tree())

    def unknown_token_faults(self) -> Iterator[str]:
        limit = self.config.data.max_unknown_rate
        for corpus, rate in self.unknown_rates.items():
            if rate > limit:
                yield (
                    f"{rate:.1%} of the tokens of corpus {corpus} are unknown to the tokenizer of "
                    f"head {self.config.head_of(corpus)}. Change that head's tokenizer or text "
                    f"rules, or raise data.max_unknown_rate from {limit}."
                )


def _checked_spec(config: Config, checkpoint: Checkpoint, is_resumed: bool) -> ModelSpec:
    """The checkpoint's spec with the run's dropout. Raises if the run asks for another model."""
    spec = spec_of(checkpoint)
    changes = list(model_changes(config, spec))
    if is_resumed:
        changes += additions(config, spec.heads)
        if (rank := _adapter_rank(config)) != spec.adapter_rank:
            changes.append(f"the rank of its adapters was {spec.adapter_rank}, and is now {rank}")
    if changes:
        model = f"the run in {config.run_dir}" if is_resumed else config.init_from
        remedy = "choose another run_dir" if is_resumed else "give the corpus a new head"
        raise UserError(
            f"{model} has another model: {'; '.join(changes[:5])}. Leave those settings out"
            + (f", or {remedy}." if is_resumed or changes[0].startswith("heads") else ".")
        )
    if (dropout := getattr(config.encoder, "dropout", None)) is None:
        return spec
    return replace(spec, encoder=replace(spec.encoder, dropout=dropout))


def _adapter_rank(config: Config) -> int:
    return config.adapter_rank if config.finetune == "adapters" else 0


def _frontend(config: Config, encoder: Encoder) -> Frontend:
    features, rate = config.features, encoder.sample_rate
    rule = f"{rate}, the rate of this encoder"
    require(
        rate in (None, features.sample_rate), "features.sample_rate", rule, features.sample_rate
    )
    if encoder.takes == "waveform" and features.mel_bins != Frontend.mel_bins:
        raise UserError("features.mel_bins has no effect on an encoder of waveforms. Leave it out.")
    return Frontend(encoder.takes, features.sample_rate, features.mel_bins)


def _pool(corpus: Corpus, head: HeadSpec, frontend: Frontend, limits: Limits) -> tuple[Pool, float]:
    """The cuts that the head can learn from, and the share of all tokens that are unknown."""
    tokenizer = Tokenizer(head.tokenizer)
    tokens, unknowns, repeats = corpus.token_counts(head.text, tokenizer)
    outputs = list(filter(None, (head.ctc, head.mmi)))
    needed = Computed(partial(_min_frames, outputs, tokenizer.size), (tokens, repeats))
    has_audio = ~corpus.rows_with_features(frontend)
    pool = Pool.screen(
        corpus.name, Columns(corpus.seconds, tokens, needed, has_audio), corpus.rows, limits
    )
    totals = [(unknowns[rows].sum(), tokens[rows].sum()) for rows in in_blocks(corpus.rows)]
    unknown, total = np.sum(totals, axis=0)
    unknown_rate = float(unknown / max(total, 1))
    return replace(pool, filtered={**corpus.dropped, **pool.filtered}), unknown_rate


def _min_frames(
    outputs: list[CtcOutputSpec], size: int, tokens: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    return np.max([tokens, *(output.min_frames(size, tokens, repeats) for output in outputs)], 0)


def _segment_seconds(config: Config, corpora: Mapping[str, Corpus]) -> float:
    longest = max(
        float(c.seconds[rows].max()) for c in corpora.values() for rows in in_blocks(c.rows)
    )
    return float(np.clip(min(longest, config.batch.max_cut_seconds), *_SEGMENT_SECONDS))


def missing_paths(config: Config) -> list[str]:
    lines, from_recipe = [], False
    for name, corpus in config.corpora.items():
        missing = [
            f"corpora.{name}.{role}: {source.path} does not exist."
            for role in ("train", "valid", "test")
            for source in source_list(getattr(corpus, role))
            if not source.exists
        ]
        lines += missing
        if missing and corpus.download:
            lines.append(f"  Get {name} from {corpus.download}")
            from_recipe = True
    if from_recipe:
        lines.append(f"Recipes look under data_root, which is {config.data_root}.")
    return lines


def _open(config: Config, indexes: dict[Source, Index]) -> dict[str, Corpus]:
    if lines := missing_paths(config):  # all at once, before any of the rest is indexed
        raise UserError("\n".join(lines))
    sources = {name: source_list(corpus.train) for name, corpus in config.corpora.items()}
    return {
        name: Corpus.open(name, s, config.data, opened=indexes) for name, s in sources.items() if s
    }
