"""Loads the audio, or the stored features, of a cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch
from lhotse import AudioSource, audio_backend, fastcopy
from lhotse.cut import Cut, MixedCut, MonoCut, MultiCut
from lhotse.cut.data import DataCut
from torch import Tensor

from mctrain.data.notes import tell
from mctrain.data.packed_audio import PACKED, Packed
from mctrain.data.readers.clips import ASSUMED_FORMAT, UNOPENED, command_output
from mctrain.data.readers.cuts import has_usable_features
from mctrain.data.readers.paths import base_folders, base_note
from mctrain.data.readers.shar import fetch_data, tars_of
from mctrain.data.soundfiles import (
    TOLERANCE_SECONDS,
    AudioFault,
    check_length,
    open_audio,
    read_span,
)
from mctrain.data.soundfiles.audio_file import check_values
from mctrain.data.soundfiles.lhotse_backend import MctrainBackend
from mctrain.data.soundfiles.samples import mix_down
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend
from mctrain.features.resampling import resample

if TYPE_CHECKING:
    from mctrain.data.index import Index

# For the cuts that lhotse loads. Its setter would log a warning, and not reach spawned workers.
os.environ.setdefault("LHOTSE_AUDIO_DURATION_MISMATCH_TOLERANCE", str(TOLERANCE_SECONDS))
_PROBED_CUTS = 20


@dataclass(frozen=True)
class Utterance:
    origin: str  # the name of its corpus
    cut: Cut  # with one supervision
    root: Path  # where its relative paths start

    @property
    def text(self) -> str:
        return self.cut.supervisions[0].text or ""

    @property
    def unopened(self) -> list[str] | None:
        """Its file and line, and the fault, if its audio could not be opened to be indexed."""
        return self._custom(UNOPENED)

    def load(self, frontend: Frontend) -> Tensor:
        """The encoder's input, never longer than the cut's duration gives."""
        if has_usable_features(self.cut, frontend):
            return self.trimmed(torch.from_numpy(self.stored_features()), frontend)
        return self.trimmed(frontend(*self.audio()), frontend)

    def trimmed(self, inputs: Tensor, frontend: Frontend) -> Tensor:
        """Its input, less what rounding added to the length that batches were planned with."""
        return inputs[: int(frontend.lengths(np.float64(self.cut.duration)))]

    def files(self) -> list[Path]:
        """Those of its audio and its stored features."""
        return [self.root / path for stored in (False, True) for path in _files(self.cut, stored)]

    @property
    def is_packed(self) -> bool:
        """Whether its data lies inside a tar or a Parquet file, where lhotse cannot find it."""
        source = _plain_source(self.cut)
        in_shar = any(tars_of(self.cut, field) for field in ("recording", "features"))
        return in_shar or bool(source and source.type == PACKED)

    def check_files(self, frontend: Frontend) -> None:
        """Raise if what `load` would read is not there."""
        for path in _files(self.cut, has_usable_features(self.cut, frontend)):
            if not (self.root / path).exists():
                raise UserError(f"{self._label()} needs {self.root / path}, which does not exist.")

    def check_recording(self, lengths: dict[Path, float]) -> None:
        """Raise if its file is longer than listed, which loading a part of an M4A cannot see.

        `lengths` remembers the files' seconds, since finding them may take a whole decoding.
        """
        if (source := _plain_source(self.cut)) and source.type == "file":
            with self._reading(stored=False):
                if (path := self.root / source.source) not in lengths:
                    with open_audio(path) as audio:
                        lengths[path] = audio.length() / audio.rate
                check_length(lengths[path], self.cut.recording.duration)

    def audio(self) -> tuple[np.ndarray, int]:
        """Mono samples, and their rate."""
        if not self.cut.has_recording:
            raise UserError(f"{self._label()} has no audio, and no features that the model takes.")
        with self._reading(stored=False):
            if source := _plain_source(self.cut):  # lhotse's overhead would outweigh the reading
                return self._span(source)
            with audio_backend(MctrainBackend()):
                channels = self.cut.with_recording_path_prefix(self.root).load_audio()
            return mix_down(check_values(channels.T.astype(np.float32))), self.sample_rate

    def samples(self) -> np.ndarray:
        """Mono audio, at `sample_rate`."""
        return resample(*self.audio(), self.sample_rate)

    @property
    def sample_rate(self) -> int:
        """Of the audio. A cut's own is that of its features, if it has any."""
        return (self.cut.recording if isinstance(self.cut, DataCut) else self.cut).sampling_rate

    def stored_features(self) -> np.ndarray:
        with self._reading(stored=True):
            features = _mixable(self.cut.with_features_path_prefix(self.root)).load_features()
            if features.ndim != 2:
                raise AudioFault("holds features of several channels")
            if not np.isfinite(features).all():
                raise AudioFault("holds NaN or infinite values")
            return features.astype(np.float32)

    def refuse_silence(self, samples: np.ndarray) -> None:
        if not samples.any():
            files = ", ".join(str(self.root / path) for path in _files(self.cut, stored=False))
            raise UserError(f"{self._label()}: {files or 'its audio'} is all zeros.")

    def manifest_line(self) -> str:
        """The cut as lhotse writes it, with paths that work from any folder."""
        return msgspec.json.encode(_rooted(self.cut.to_dict(), self.root)).decode()

    @contextmanager
    def _reading(self, stored: bool) -> Iterator[None]:
        """Turns any failure into a UserError that names the cut and its files."""
        try:
            if self.unopened:
                raise AudioFault(self.unopened[1])
            fetch_data(self.cut)
            yield
        except Exception as error:  # lhotse passes on the errors of all its back ends
            paths = [self.root / path for path in _files(self.cut, stored)]
            cause = str(error).partition("\n")[0].partition("[extra info]")[0].rstrip(". ")
            if missing := [path for path in paths if not os.path.exists(path)]:
                paths, cause = missing, "does not exist"
            elif not isinstance(error, AudioFault):
                cause = f"cannot be loaded: {cause or repr(error)}"
            files = ", ".join(map(str, paths)) or "its data"
            raise UserError(f"{self._label()}: {files} {cause}.") from error

    def _span(self, source: AudioSource) -> tuple[np.ndarray, int]:
        cut, recording = self.cut, self.cut.recording
        columns: list[int] | None = list(map(source.channels.index, _channels(cut)))
        rate = recording.sampling_rate
        content: str | bytes
        if source.type == "file":
            content = os.path.join(self.root, source.source)  # noqa: PTH118, as pathlib is slow
        elif source.type == PACKED:
            content = Packed.at(source.source).read()
        else:
            content = command_output(source.source)
        if assumed := self._custom(ASSUMED_FORMAT):
            with open_audio(content) as audio:
                rate, columns = None, assumed if audio.channels > 1 and assumed != [None] else None
        return read_span(content, cut.start, cut.duration, columns, rate, recording.duration)

    def _custom(self, name: str) -> Any:
        return (self.cut.supervisions[0].custom or {}).get(name)

    def _label(self) -> str:
        label = f"cut {self.cut.id} of {self.origin}"
        return f"{label} ({self.unopened[0]})" if self.unopened else label


def find_root(index: "Index") -> Path:
    """The folder that a source's paths start from: its own, one above it, or the current one."""
    root, missing = likeliest_root(index)
    if missing:
        raise UserError(f"{index.source} names files that do not exist, such as {missing}.")
    if note := base_note(Path(index.source.path), root):
        tell(note)
    return root


def likeliest_root(index: "Index") -> tuple[Path, str | None]:
    """The folder that holds the most of a sample of its files. If none has any, also one's name."""
    cuts = index.cuts(range(0, len(index), -(-len(index) // _PROBED_CUTS)))
    paths = [path for cut in cuts for stored in (False, True) for path in _files(cut, stored)]
    folders = base_folders(Path(index.source.path))
    counts = [sum(os.path.exists(folder / path) for path in paths) for folder in folders]
    return folders[counts.index(max(counts))], paths[0] if paths and not any(counts) else None


def _mixable(cut: Cut) -> Cut:
    """lhotse would import kaldifeat to mix its features, though they mix as lhotse's own do."""
    if isinstance(cut, MixedCut):
        return fastcopy(cut, tracks=[fastcopy(t, cut=_mixable(t.cut)) for t in cut.tracks])
    if isinstance(cut, DataCut) and cut.features.type == "kaldifeat-fbank":
        return fastcopy(cut, features=fastcopy(cut.features, type="kaldi-fbank"))
    return cut


def _rooted(item: Any, root: Path) -> Any:
    if isinstance(item, list):
        return [_rooted(member, root) for member in item]
    if not isinstance(item, dict):
        return item
    key = "source" if item.get("type") == "file" else "storage_path"
    paths = {key: str(root / item[key])} if isinstance(item.get(key), str) else {}
    return {name: _rooted(value, root) for name, value in item.items()} | paths


def _plain_source(cut: Cut) -> AudioSource | None:
    """The one file or command that gives the cut's samples as they are, if there is one."""
    if type(cut) not in (MonoCut, MultiCut) or not cut.recording or cut.recording.transforms:
        return None
    sources = (
        source for source in cut.recording.sources if source.type in ("file", "command", PACKED)
    )
    return next((source for source in sources if set(_channels(cut)) <= set(source.channels)), None)


def _channels(cut: Cut) -> list[int]:
    return cut.channel if isinstance(cut.channel, list) else [cut.channel]


def _files(cut: Cut, stored: bool) -> list[str]:
    """Where a cut's stored features are, or else its audio."""
    if isinstance(cut, MixedCut):
        return [path for track in cut.tracks for path in _files(track.cut, stored)]
    if tars := tars_of(cut, "features" if stored else "recording"):
        return tars
    if stored:
        path = getattr(getattr(cut, "features", None), "storage_path", None)
        return [path] if path else []
    sources = getattr(getattr(cut, "recording", None), "sources", [])
    packed = [str(Packed.at(source.source).file) for source in sources if source.type == PACKED]
    return packed + [source.source for source in sources if source.type == "file"]
