"""A source as it is typed on the command line."""

from dataclasses import replace
from pathlib import Path

import yaml

from mctrain.config.parsing import parse
from mctrain.data.corpus import Corpus
from mctrain.data.source import SYNTHETIC, DataConfig, Source, Sources, source_list
from mctrain.errors import UserError


def named_sources(text: str, part: str | None) -> tuple[str, list[Source]]:
    """A path, or a source or a list of them as a config would have it."""
    try:
        is_yaml = text.startswith(("{", "[")) and not Path(text[:200]).exists()
        value = yaml.safe_load(text) if is_yaml else text
    except yaml.YAMLError as error:
        raise UserError(f"a source must be a path or {{path: ..., part: ...}}: {error}") from error
    if not (sources := source_list(parse(Sources, value, "the source"))):
        raise UserError("the source is empty.")
    name = Path(sources[0].path.removeprefix(SYNTHETIC)).name.partition(".")[0] or "data"
    return name, [replace(source, part=part or source.part) for source in sources]


def open_corpus(text: str, part: str | None, allow_commands: bool) -> Corpus:
    return Corpus.open(*named_sources(text, part), DataConfig(allow_commands=allow_commands))
