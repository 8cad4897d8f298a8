"""Makes each head's spec from its settings and its training text: tokenizer, topology, bigram."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from mctrain.config.model_settings import output_settings
from mctrain.config.overrides import flattened
from mctrain.config.schema import Config
from mctrain.data.corpus import Corpus
from mctrain.errors import UserError, suggest
from mctrain.files import cached_folder
from mctrain.graphs import (
    TOPOLOGIES,
    Bigram,
    Graph,
    GraphTooLarge,
    build_trellis,
    read_graph,
    to_k2_text,
    trim,
)
from mctrain.losses import Denominator
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.encoder import Encoder
from mctrain.models.head import PRETRAINED, HeadSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer, train_tokenizer

_BYTES_PER_ARC = 200  # at the peak of building a graph
_BYTES_PER_CELL = 8  # for each node in each frame of a batch, on a GPU
_MAX_DECODING_ARCS = 20_000_000
_MAX_TOPOLOGY_BYTES = 2**27
_OUTPUTS = ("transducer", "ctc", "mmi", "timing")


def head_specs(
    config: Config, corpora: Mapping[str, Corpus], encoder: Encoder, inherited: Sequence[HeadSpec]
) -> list[HeadSpec]:
    """An inherited head keeps its place and all that it has, and may gain outputs."""
    specs = {head.name: head for head in inherited}
    for name, settings in config.head_configs().items():
        try:
            spec = specs.get(name)
            if settings.copy_of and not spec:
                spec = _copy(config, name, corpora, encoder, inherited)
            specs[name] = _head_spec(config, name, corpora, encoder, spec)
        except UserError as error:
            raise UserError(f"head {name}: {error}") from error
    return list(specs.values())


def additions(config: Config, existing: Sequence[HeadSpec]) -> Iterator[str]:
    """The heads and outputs that `config` would add to a model."""
    specs = {head.name: head for head in existing}
    for name, settings in config.head_configs().items():
        if not (spec := specs.get(name)):
            yield f"it has no head {name}"
            continue
        keys = [key for key in _OUTPUTS if getattr(settings, key).weight and not getattr(spec, key)]
        keys += [
            f"objectives.{key}" for key in settings.objective_settings().keys() - spec.objectives
        ]
        if name in config.taught_heads():
            yield from (f"heads.{name}.{key}.weight was 0, and so it was not built" for key in keys)


@dataclass(frozen=True)
class _Text:
    """The normalised training text of some heads."""

    config: Config
    heads: Sequence[str]
    corpora: Mapping[str, Corpus]
    rules: TextRules | None = None  # in place of those in the heads' settings

    def __iter__(self) -> Iterator[str]:
        return (rules(text) for corpus, rules in self._parts() for text in corpus.texts())

    def cached(self, kind: str, settings: object, make: Callable[[], bytes]) -> bytes:
        """What `make` gives, which depends on this text and on `settings` alone."""
        text = [([i.folder.name for i in c.indexes], len(c.rows), r) for c, r in self._parts()]
        cache = Path(self.config.data.cache_dir).expanduser() / f"{kind}s"
        folder = cached_folder(
            cache, (text, settings), lambda new: (new / kind).write_bytes(make())
        )
        return (folder / kind).read_bytes()

    def _parts(self) -> list[tuple[Corpus, TextRules]]:
        config, corpora = self.config, self.corpora
        rules = {head: self.rules or _text_rules(config, head, corpora) for head in self.heads}
        pairs = ((corpus, config.head_of(corpus.name)) for corpus in corpora.values())
        return [(corpus, rules[head]) for corpus, head in pairs if head in rules]


def _text_rules(config: Config, head: str, corpora: Mapping[str, Corpus]) -> TextRules:
    texts = (corpus.texts() for corpus in corpora.values() if config.head_of(corpus.name) == head)
    return config.head_configs()[head].text.resolved(texts)


def _copy(
    config: Config,
    name: str,
    corpora: Mapping[str, Corpus],
    encoder: Encoder,
    inherited: Sequence[HeadSpec],
) -> HeadSpec:
    """With a tokenizer of its own it keeps only the transducer, and gains the simple loss."""
    head, sources = config.head_configs()[name], {spec.name: spec for spec in inherited}
    if not (source := sources.get(head.copy_of or "")):
        advice = suggest(head.copy_of, sources) if sources else "Give init_from."
        raise UserError(f"copy_of {head.copy_of} is no head of the run's first model. {advice}")
    given = flattened(msgspec.to_builtins(head))
    for key, value in flattened(output_settings(source)).items():
        if given[key] not in (None, value):
            raise UserError(
                f"{key} is {given[key]}, but it is a copy of {source.name}, which has {value}. "
                "Leave that out, or set head.copy_of=null for a new head."
            )
    rules = _text_rules(config, name, corpora)
    if head.tokenizer.kind == "auto" and not head.tokenizer.file:
        return replace(source, name=name, text=rules)
    transducer = source.transducer and replace(source.transducer, has_simple=True)
    return HeadSpec(name, rules, _tokenizer(config, name, corpora, encoder).model, transducer)


def _head_spec(
    config: Config,
    name: str,
    corpora: Mapping[str, Corpus],
    encoder: Encoder,
    spec: HeadSpec | None,
) -> HeadSpec:
    head = config.head_configs()[name]
    if spec and name not in config.taught_heads():
        return spec
    if spec and name == PRETRAINED:
        raise UserError(
            "it stays as it was pretrained. Give its corpus weight=0, or another head, which then "
            "starts as a copy of it."
        )
    if not spec:
        rules = _text_rules(config, name, corpora)
        spec = HeadSpec(name, rules, _tokenizer(config, name, corpora, encoder).model)
    spec = replace(spec, objectives=head.objective_settings() | spec.objectives)
    tokenizer = Tokenizer(spec.tokenizer)
    if head.timing.weight:
        spec = replace(spec, timing=True)
    if head.transducer.weight and not spec.transducer:
        spec = replace(spec, transducer=head.transducer.spec(encoder.width, config.loss.variant))
    elif head.transducer.weight and spec.transducer:  # aligning follows the loss that it last had
        spec = replace(spec, transducer=replace(spec.transducer, variant=config.loss.variant))
    if head.ctc.weight and not spec.ctc:
        spec = replace(spec, ctc=CtcOutputSpec(_topology("ctc", head.ctc.topology, tokenizer)))
    if head.mmi.weight and not spec.mmi:
        topology = _topology("mmi", head.mmi.topology, tokenizer)
        bigram = _bigram(_Text(config, [name], corpora, spec.text), tokenizer, head.mmi.min_count)
        mmi = CtcOutputSpec(topology, bigram)
        batch_frames = config.batch.max_seconds / encoder.frame_seconds
        _check_fits(mmi.name_or_graph, bigram, head.mmi.max_gigabytes, batch_frames)
        spec = replace(spec, mmi=mmi)
    return spec


def _bigram(text: _Text, tokenizer: Tokenizer, min_count: int) -> bytes:
    def estimate() -> bytes:
        return Bigram.estimate(map(tokenizer.encode, text), tokenizer.size, min_count).to_bytes()

    return text.cached("bigram", (tokenizer.model, min_count), estimate)


def _tokenizer(
    config: Config, head_name: str, corpora: Mapping[str, Corpus], encoder: Encoder
) -> Tokenizer:
    """The head's file, else one trained on the text of all the heads that share it."""
    heads = config.head_configs()
    settings = heads[head_name].tokenizer
    sharing = [h for h in heads if (heads[h].tokenizer.name or h) == (settings.name or head_name)]
    if any(heads[h].tokenizer != heads[sharing[0]].tokenizer for h in sharing):
        raise UserError(f"heads {' and '.join(sharing)} share a tokenizer but not its settings.")
    if settings.file:
        return Tokenizer.from_file(Path(settings.file).expanduser())
    text, options = _Text(config, sharing, corpora), (settings, encoder.marks_word_ends)
    return Tokenizer(
        text.cached("tokenizer", options, lambda: train_tokenizer(text, *options).model)
    )


def _topology(output: str, setting: str, tokenizer: Tokenizer) -> str:
    """A name as it is, or the graph in the file that the setting names."""
    if setting == "standard_selfless" and tokenizer.size**2 > _MAX_DECODING_ARCS:
        raise UserError(
            f"{output}.topology {setting} would decode through {tokenizer.size**2:,} arcs. "
            "Use a linear topology such as compact, or fewer tokens."
        )
    if setting in TOPOLOGIES:
        return setting
    path = Path(setting).expanduser()
    if not path.is_file():
        advice = suggest(setting, TOPOLOGIES)
        raise UserError(f"{output}.topology {setting} is neither a name nor a file. {advice}")
    if path.stat().st_size > _MAX_TOPOLOGY_BYTES:
        raise UserError(f"{path} is over {_MAX_TOPOLOGY_BYTES >> 20} MB. Use a linear topology.")
    try:
        graph = trim(read_graph(path.read_text(encoding="utf-8-sig")))
        build_trellis(graph)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error
    tokens = np.unique(graph.output[graph.output > 0])
    if (
        not np.array_equal(tokens, np.arange(1, tokenizer.size))
        or graph.input.max() >= tokenizer.size
    ):
        raise UserError(
            f"{path} must write each token from 1 to {tokenizer.size - 1}, and read no higher "
            f"unit, since the tokenizer has {tokenizer.size} pieces. Its paths write "
            f"{len(tokens)} tokens, and read units up to {graph.input.max(initial=0)}."
        )
    return to_k2_text(graph)


def _check_fits(topology: str | Graph, bigram: bytes, gigabytes: float, frames: float) -> None:
    """Building stops as soon as the arcs alone pass the limit."""
    max_arcs = int(1e9 * gigabytes / _BYTES_PER_ARC)
    try:
        trellis = Denominator(topology, Bigram.from_bytes(bigram), max_arcs).trellis
        cells = trellis.nodes * frames
        needed = (trellis.graph.arcs * _BYTES_PER_ARC + cells * _BYTES_PER_CELL) / 1e9
        if needed > gigabytes:
            raise GraphTooLarge(f"with a full batch it needs {needed:.3g} GB")
    except GraphTooLarge as error:
        raise UserError(
            f"the LF-MMI denominator does not fit in mmi.max_gigabytes={gigabytes:g}: {error}. Use "
            "a linear mmi.topology such as compact, raise mmi.min_count, or raise the limit."
        ) from error
