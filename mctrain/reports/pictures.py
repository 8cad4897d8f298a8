"""Alignments as RGB arrays. They are drawn in numpy, since training must not wait for them."""

from collections.abc import Sequence

import numpy as np

_BAND, _PATH = (174, 205, 235), (200, 60, 20)
_LATTICE_COLUMNS, _LATTICE_ROWS, _SPANS_COLUMNS = 300, 64, 800  # at most
_RANGE = 14  # of log energies, from white to black


def lattice_picture(
    spectrogram: np.ndarray, ranges: np.ndarray, token_frames: np.ndarray
) -> np.ndarray:
    """The spectrogram, above the band `ranges` (T, R) and the path through it. Text runs up."""
    above = _gray(spectrogram, _LATTICE_COLUMNS)
    frame = np.arange(above.shape[1]) * len(ranges) // above.shape[1]
    positions = len(token_frames) + 1
    position = (np.arange(_LATTICE_ROWS) * positions // _LATTICE_ROWS)[::-1, None]
    before, after = token_frames.searchsorted(frame), token_frames.searchsorted(frame, "right")
    below = np.full((_LATTICE_ROWS, len(frame), 3), 255, np.uint8)
    below[(ranges[frame, 0] <= position) & (position <= ranges[frame, -1])] = _BAND
    below[(before <= position) & (position <= after)] = _PATH
    return np.concatenate([above, below])


def spans_picture(spectrogram: np.ndarray, spans: Sequence[tuple[float, float]]) -> np.ndarray:
    """The spectrogram, with a line at each end of each span. Those are shares of its length."""
    picture = _gray(spectrogram, _SPANS_COLUMNS)
    columns = (np.ravel(spans) * picture.shape[1]).astype(int)
    picture[:, columns.clip(max=picture.shape[1] - 1)] = _PATH
    return picture


def _gray(spectrogram: np.ndarray, columns: int) -> np.ndarray:
    values = spectrogram[:: -(-len(spectrogram) // columns)].T[::-1]
    shades = (255 * ((values.max() - values) / _RANGE).clip(max=1)).astype(np.uint8)
    return shades[..., None].repeat(3, axis=2)
