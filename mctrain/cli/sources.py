"""A source as it is typed on the command line."""

from dataclasses import replace
from pathlib import Path

import yaml

from mctrain.config.parsing import parse
from mctrain.data.corpus import Corpus
from mctrain.data.source import SYNTHETIC, DataConfig, Source, Sources, source_list
from mctrain.errors import UserError


def named_sources(text: str, part: str | None) -> tuple[str, list[Source]]:
    """A name for the sources in `text`, and those sources, each with `part` if it is given.

    `text` is a path, or a source or a list of them as a config would have it.
    """
    try:
        is_yaml = text.startswith(("{", "[")) and not Path(text[:200]).exists()
        value = yaml.safe_load(text) if is_yaml else text
    except yaml.YAMLError as error:
        raise UserError(f"a source must be a path or {{path: ..., part: ...}}: {error}") from error
    if not (sources := source_list(parse(Sources, value, "the source"))):
        raise UserError("the source is empty.")
    for source in sources:
        if part and source.part and source.part.lower() != part.lower():
            raise UserError(f"--part is {part}, but the source is {source}. Give one of the two.")
    name = Path(sources[0].path.removeprefix(SYNTHETIC)).name.partition(".")[0] or "data"
    return name, [replace(source, part=part or source.part) for source in sources]


def sources_by_name(texts: list[str], parts: list[str]) -> dict[str, list[Source]]:
    """The sources of each of `texts`, under names that tell them apart.

    One of `parts` is for all the texts. Several are for one text, or else for one text each.
    """
    if len(texts) > 1 and len(parts) not in (0, 1, len(texts)):
        raise UserError("give one --part for all the --data, or one for each.")
    count = max(len(texts), len(parts))
    pairs = zip(texts * count, (parts or [""]) * count, strict=False)
    named = [named_sources(text, part or None) for text, part in list(pairs)[:count]]
    names = [name for name, _ in named]
    by_name = {}
    for name, sources in named:
        if names.count(name) > 1:
            name = _longer_name(name, sources, [other for n, other in named if n == name])
        if name in by_name:
            raise UserError(f"--data names {' + '.join(map(str, sources))} twice.")
        by_name[name] = sources
    return by_name


def _longer_name(name: str, sources: list[Source], namesakes: list[list[Source]]) -> str:
    """With its part, or else as much of its path as differs from the others'."""
    first = sources[0]
    if first.part and sum(other[0].part == first.part for other in namesakes) == 1:
        return f"{name}.{first.part}"
    paths = [Path(other[0].path).parts for other in namesakes]
    for depth in range(1, len(parts := Path(first.path).parts)):
        if sum(path[-depth:] == parts[-depth:] for path in paths) == 1:
            return "/".join(parts[-depth:])
    return " + ".join(map(str, sources))


def open_corpus(text: str, part: str | None, allow_commands: bool) -> Corpus:
    """The corpus of the source in `text`, as `named_sources` reads it."""
    return Corpus.open(*named_sources(text, part), DataConfig(allow_commands=allow_commands))
