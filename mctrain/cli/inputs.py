"""The files that a command reads, which its guard on outputs never lets it replace."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from mctrain.data.audio import _files
from mctrain.data.corpus import Corpus
from mctrain.data.readers import reader_for
from mctrain.decoding.search_config import SearchConfig
from mctrain.run_files import FINAL_MODEL


def input_files(*inputs: Path | Corpus | SearchConfig | None) -> Iterator[Path]:
    """Each of `inputs` is a file, a run folder that stands for its model, a corpus or a search."""
    for item in inputs:
        if isinstance(item, Path):
            yield from (item, item / FINAL_MODEL)
        elif isinstance(item, SearchConfig):
            yield from (Path(p) for p in (item.lm, item.phrases) if isinstance(p, str | PathLike))
        elif item is not None:
            yield from _corpus_files(item)


def _corpus_files(corpus: Corpus) -> Iterator[Path]:
    """Its listings, its audio and its stored features."""
    for index in corpus.indexes:
        yield from reader_for(index.source).files(index.source)
    for utterance in corpus.each(corpus.rows):
        for stored in (False, True):
            yield from (utterance.root / path for path in _files(utterance.cut, stored))
