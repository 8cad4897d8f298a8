"""A source whose path is a pattern: all the files that it matches, read as one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mctrain.data.readers.clips import Item
from mctrain.data.readers.manifest import without_raw_twins
from mctrain.data.source import Source

if TYPE_CHECKING:
    from mctrain.data.readers import Reader


@dataclass
class PatternReader:
    readers: dict[Path, "Reader"]  # for each match
    LAYOUT: str = "a pattern"
    OPTIONS: tuple[str, ...] = ()

    def recognizes(self, path: Path) -> bool:
        return False

    def files(self, source: Source) -> Iterator[Path]:
        for _, _, files in self._matches(source):
            yield from files

    def read(self, source: Source) -> Iterator[Item]:
        yield from without_raw_twins(list(self.readers))[1]
        for reader, match, _ in self._matches(source):
            yield from reader.read(match)

    def _matches(self, source: Source) -> Iterator[tuple["Reader", Source, frozenset[Path]]]:
        """Both files of a pair of manifests may match, and are still read once."""
        seen = set()
        for path in without_raw_twins(list(self.readers))[0]:
            reader, match = self.readers[path], replace(source, path=str(path))
            if (files := frozenset(reader.files(match))) not in seen:
                seen.add(files)
                yield reader, match, files
