"""The files that a command reads: none is ever replaced, and none is given twice unnoticed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.terminal import say

if TYPE_CHECKING:  # `average` and `export` need not wait for lhotse
    from mctrain.data.corpus import Corpus


def note_repeats(paths: Iterable[Path], outcome: str) -> None:
    """Name each path that is given more than once, in any spelling, with what then happens."""
    for path, count in Counter(map(Path.resolve, paths)).items():
        if count > 1:
            say(f"{path} is given {count} times, and {outcome}")


def input_files(*inputs: "Path | Corpus | SearchConfig | None") -> Iterator[Path]:
    """Each of `inputs` is a file, a folder that stands for its model, a corpus or a search."""
    from mctrain.models.checkpoint import model_files

    for item in inputs:
        if isinstance(item, Path):
            yield item
            if item.is_dir():
                with suppress(UserError):  # a folder of data may have a config.json too
                    yield from model_files(item)
        elif isinstance(item, SearchConfig):
            yield from (Path(p) for p in (item.lm, item.phrases) if isinstance(p, str | PathLike))
        elif item is not None:
            yield from _corpus_files(item)


def _corpus_files(corpus: "Corpus") -> Iterator[Path]:
    """Its listings, its audio and its stored features."""
    from mctrain.data.readers import reader_for

    for index in corpus.indexes:
        yield from reader_for(index.source).files(index.source)
    for utterance in corpus.each(corpus.rows):
        yield from utterance.files()
