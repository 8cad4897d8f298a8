"""Loads the audio, or the stored features, of a cut."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from lhotse import AudioSource, audio_backend
from lhotse.cut import Cut, MixedCut, MonoCut, MultiCut
from lhotse.cut.data import DataCut
from torch import Tensor

from mctrain.data.index import Index
from mctrain.data.readers.clips import UNOPENED, base_folders
from mctrain.data.readers.cuts import has_usable_features
from mctrain.data.readers.shar import fetch_data
from mctrain.data.soundfiles import TOLERANCE_SECONDS, AudioFault, read_span
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend

# For the cuts that lhotse loads. Its setter would log a warning, and not reach spawned workers.
os.environ.setdefault("LHOTSE_AUDIO_DURATION_MISMATCH_TOLERANCE", str(TOLERANCE_SECONDS))
_PROBED_CUTS = 20
Change = Callable[[np.ndarray, int], np.ndarray]  # of samples at a rate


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
        return (self.cut.supervisions[0].custom or {}).get(UNOPENED)

    def load(self, frontend: Frontend, speed: float = 1.0, change: Change | None = None) -> Tensor:
        """The encoder's input, never longer than the cut's duration gives.

        `change` takes and returns samples. Stored features are as they are.
        """
        if has_usable_features(self.cut, frontend):
            inputs = torch.from_numpy(self.stored_features())
        else:
            samples, rate = self.samples(), self.sample_rate
            inputs = frontend(change(samples, rate) if change else samples, rate, speed)
        return inputs[: int(frontend.lengths(np.float64(self.cut.duration / speed)))]

    def check_files(self, frontend: Frontend) -> None:
        """Raise if what `load` would read is not there."""
        for path in _files(self.cut, has_usable_features(self.cut, frontend)):
            if not (self.root / path).exists():
                raise UserError(f"{self._label()} needs {self.root / path}, which does not exist.")

    def samples(self) -> np.ndarray:
        """Mono audio, at `sample_rate`."""
        if not self.cut.has_recording:
            raise UserError(f"{self._label()} has no audio, and no features that the model takes.")
        return self._read(self._samples, stored=False)

    @property
    def sample_rate(self) -> int:
        """Of the audio. A cut's own is that of its features, if it has any."""
        return (self.cut.recording if isinstance(self.cut, DataCut) else self.cut).sampling_rate

    def stored_features(self) -> np.ndarray:
        return self._read(self._features, stored=True)

    def refuse_silence(self, samples: np.ndarray) -> None:
        if not samples.any():
            files = ", ".join(str(self.root / path) for path in _files(self.cut, stored=False))
            raise UserError(f"{self._label()}: {files or 'its audio'} is all zeros.")

    def manifest_line(self) -> str:
        """The cut as lhotse writes it, with paths that work from any folder."""
        return msgspec.json.encode(_rooted(self.cut.to_dict(), self.root)).decode()

    def _read(self, read: Callable[[], np.ndarray], stored: bool) -> np.ndarray:
        try:
            if self.unopened:
                raise AudioFault(self.unopened[1])
            fetch_data(self.cut)
            if not np.isfinite(values := read()).all():
                raise AudioFault("holds NaN or infinite values")
            return values
        except Exception as error:  # lhotse passes on the errors of all its back ends
            paths = [self.root / path for path in _files(self.cut, stored)]
            cause = str(error).partition("\n")[0].partition("[extra info]")[0].rstrip(". ")
            if missing := [path for path in paths if not os.path.exists(path)]:
                paths, cause = missing, "does not exist"
            elif not isinstance(error, AudioFault):
                cause = f"cannot be loaded: {cause or repr(error)}"
            files = ", ".join(map(str, paths)) or "its data"
            raise UserError(f"{self._label()}: {files} {cause}.") from error

    def _samples(self) -> np.ndarray:
        cut = self.cut
        if source := _plain_file(cut):  # most are, and lhotse's overhead would outweigh the reading
            path, columns = self.root / source.source, map(source.channels.index, _channels(cut))
            return read_span(path, self.sample_rate, cut.start, cut.duration, list(columns))
        with audio_backend("LibsndfileBackend"):
            channels = cut.with_recording_path_prefix(self.root).load_audio()
        return channels.mean(axis=0, dtype=np.float32)

    def _features(self) -> np.ndarray:
        features = self.cut.with_features_path_prefix(self.root).load_features()
        if features.ndim != 2:
            raise AudioFault("holds features of several channels")
        return features.astype(np.float32)

    def _label(self) -> str:
        label = f"cut {self.cut.id} of {self.origin}"
        return f"{label} ({self.unopened[0]})" if self.unopened else label


def find_root(index: Index) -> Path:
    """The folder that a source's paths start from: its own, one above it, or the current one."""
    cuts = index.cuts(range(0, len(index), -(-len(index) // _PROBED_CUTS)))
    paths = [path for cut in cuts for stored in (False, True) for path in _files(cut, stored)]
    folders = base_folders(Path(index.source.path))
    found = [sum(os.path.exists(folder / path) for path in paths) for folder in folders]
    if paths and not any(found):
        raise UserError(f"{index.source} names files that do not exist, such as {paths[0]}.")
    return folders[found.index(max(found))]


def _rooted(item: Any, root: Path) -> Any:
    if isinstance(item, list):
        return [_rooted(member, root) for member in item]
    if not isinstance(item, dict):
        return item
    key = "source" if item.get("type") == "file" else "storage_path"
    paths = {key: str(root / item[key])} if isinstance(item.get(key), str) else {}
    return {name: _rooted(value, root) for name, value in item.items()} | paths


def _plain_file(cut: Cut) -> AudioSource | None:
    """The one file that holds the cut's samples as they are, if there is such a file."""
    if type(cut) not in (MonoCut, MultiCut) or cut.recording.transforms:
        return None
    files = (source for source in cut.recording.sources if source.type == "file")
    return next((file for file in files if set(_channels(cut)) <= set(file.channels)), None)


def _channels(cut: Cut) -> list[int]:
    return cut.channel if isinstance(cut.channel, list) else [cut.channel]


def _files(cut: Cut, stored: bool) -> list[str]:
    """Where a cut's stored features are, or else its audio."""
    if isinstance(cut, MixedCut):
        return [path for track in cut.tracks for path in _files(track.cut, stored)]
    if stored:
        path = getattr(getattr(cut, "features", None), "storage_path", None)
        return [path] if path else []
    sources = getattr(getattr(cut, "recording", None), "sources", [])
    return [source.source for source in sources if source.type == "file"]
