"""Loads the audio, or the stored features, of a cut."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lhotse import audio_backend
from lhotse.cut import Cut, MixedCut
from torch import Tensor

from mctrain.data.index import Index
from mctrain.data.readers.shar import fetch_data
from mctrain.errors import UserError
from mctrain.features import FRAMES_PER_SECOND
from mctrain.features.frontend import Frontend

_FBANK_TYPES = ("kaldi-fbank", "fbank")  # lhotse's names for its own and for torchaudio's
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
        try:
            fetch_data(self.cut)
            stored = self._has_usable_features(frontend)
            inputs = self._stored() if stored else self._computed(frontend, speed)
        except Exception as error:  # lhotse passes on the errors of all its back ends
            cause = str(error).partition("\n")[0].partition("[extra info]")[0]
            raise UserError(f"cannot load {self._label()}: {cause}") from error
        if not np.isfinite(inputs.numpy()).all():
            raise UserError(f"cannot load {self._label()}: it holds NaN or infinite values.")
        return inputs[: int(frontend.lengths(np.float64(self.cut.duration / speed)))]

    def _has_usable_features(self, frontend: Frontend) -> bool:
        cut = self.cut
        usable = (
            cut.has_features
            and frontend.kind == "fbank"
            and cut.features_type in _FBANK_TYPES
            and (cut.num_features, cut.sampling_rate) == (frontend.mel_bins, frontend.sample_rate)
            and round(1 / cut.frame_shift) == FRAMES_PER_SECOND
        )
        if not usable and not cut.has_recording:
            raise UserError(
                f"it has no audio, and no features that the model takes ({frontend.kind}, "
                f"{frontend.mel_bins} bins, 10 ms frames, from {frontend.sample_rate} Hz audio)."
            )
        return usable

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
        files = ", ".join(str(self.root / path) for path in _files(self.cut))
        return f"cut {self.cut.id} of {self.origin}" + (f" ({files})" if files else "")


def find_root(index: Index) -> Path:
    """The folder that a source's paths start from: its own, one above it, or the current one."""
    paths = [
        path for cut in index.cuts(range(min(len(index), _PROBED_CUTS))) for path in _files(cut)
    ]
    source = Path(index.source.path)
    folders = [*([source] if source.is_dir() else []), *source.parents, Path.cwd()]
    found = [sum((folder / path).exists() for path in paths) for folder in folders]
    if paths and not any(found):
        raise UserError(f"{index.source} names files that do not exist, such as {paths[0]}.")
    return folders[found.index(max(found))]


def _files(cut: Cut) -> list[str]:
    if isinstance(cut, MixedCut):
        return [path for track in cut.tracks for path in _files(track.cut)]
    features, recording = getattr(cut, "features", None), getattr(cut, "recording", None)
    paths = [features.storage_path] if features and features.storage_path else []
    sources = recording.sources if recording else []
    return paths + [source.source for source in sources if source.type == "file"]
