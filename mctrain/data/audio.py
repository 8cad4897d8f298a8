"""Loads the audio, or the stored features, of a cut."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lhotse import audio_backend
from lhotse.cut import Cut, MixedCut
from torch import Tensor

from mctrain.data.index import Index
from mctrain.data.readers.cuts import has_usable_features
from mctrain.data.readers.shar import fetch_data
from mctrain.errors import UserError
from mctrain.features.frontend import Frontend

_PROBED_CUTS = 20


@dataclass(frozen=True)
class Utterance:
    origin: str  # the name of its corpus
    cut: Cut  # with one supervision
    root: Path  # where its relative paths start

    @property
    def text(self) -> str:
        return self.cut.supervisions[0].text or ""

    def load(self, frontend: Frontend, speed: float = 1.0) -> Tensor:
        """The encoder's input, never longer than the cut's duration gives."""
        stored = has_usable_features(self.cut, frontend)
        try:
            fetch_data(self.cut)
            inputs = self._stored() if stored else self._computed(frontend, speed)
            if not np.isfinite(inputs.numpy()).all():
                raise ValueError("it holds NaN or infinite values.")
        except Exception as error:  # lhotse passes on the errors of all its back ends
            self.check_files(frontend)  # which words the commonest causes better
            cause = str(error).partition("\n")[0].partition("[extra info]")[0]
            files = "".join(f", {self.root / path}" for path in _files(self.cut, stored))
            raise UserError(f"cannot load {self._label()}{files}: {cause}") from error
        return inputs[: int(frontend.lengths(np.float64(self.cut.duration / speed)))]

    def check_files(self, frontend: Frontend) -> None:
        """Raise if what `load` would read is not there."""
        stored = has_usable_features(self.cut, frontend)
        if not stored and not self.cut.has_recording:
            raise UserError(
                f"{self._label()} has no audio, and no features that the model takes "
                f"({frontend.kind}, {frontend.mel_bins} bins, 10 ms frames, from "
                f"{frontend.sample_rate} Hz audio)."
            )
        for path in _files(self.cut, stored):
            if not (self.root / path).exists():
                raise UserError(f"{self._label()} needs {self.root / path}, which does not exist.")

    def _stored(self) -> Tensor:
        features = self.cut.with_features_path_prefix(self.root).load_features()
        if features.ndim != 2:
            raise UserError("its features have several channels.")
        return torch.tensor(features, dtype=torch.float32)

    def _computed(self, frontend: Frontend, speed: float) -> Tensor:
        with audio_backend("LibsndfileBackend"):
            channels = self.cut.with_recording_path_prefix(self.root).load_audio()
        samples = channels[0] if len(channels) == 1 else channels.mean(axis=0)
        return frontend(samples.astype(np.float32, copy=False), self.cut.sampling_rate, speed)

    def _label(self) -> str:
        return f"cut {self.cut.id} of {self.origin}"


def find_root(index: Index) -> Path:
    """The folder that a source's paths start from: its own, one above it, or the current one."""
    cuts = index.cuts(range(min(len(index), _PROBED_CUTS)))
    paths = [path for cut in cuts for stored in (False, True) for path in _files(cut, stored)]
    source = Path(index.source.path)
    folders = [*([source] if source.is_dir() else []), *source.parents, Path.cwd()]
    found = [sum((folder / path).exists() for path in paths) for folder in folders]
    if paths and not any(found):
        raise UserError(f"{index.source} names files that do not exist, such as {paths[0]}.")
    return folders[found.index(max(found))]


def _files(cut: Cut, stored: bool) -> list[str]:
    """Where a cut's stored features are, or else its audio."""
    if isinstance(cut, MixedCut):
        return [path for track in cut.tracks for path in _files(track.cut, stored)]
    if stored:
        path = getattr(getattr(cut, "features", None), "storage_path", None)
        return [path] if path else []
    sources = getattr(getattr(cut, "recording", None), "sources", [])
    return [source.source for source in sources if source.type == "file"]
