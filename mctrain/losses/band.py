"""The cells over which a loss sums: transcripts, lengths and pruning bounds, on the device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain import kernels
from mctrain.kernels.upload import upload
from mctrain.losses.transcripts import Transcripts
from mctrain.tensor_checks import check_integers, refuse_on_host


@dataclass(frozen=True)
class Band:
    """Frame t of utterance b has the text positions `starts[b,t] + range(width)`.

    Every index in it is safe to read with, whatever the caller gave.
    """

    transcripts: Transcripts
    frames: int  # the padded T
    labels: Tensor  # (B,U+1): the token that follows each position; 0 from the last one on
    frame_lengths: Tensor  # (B)
    target_lengths: Tensor
    position_lengths: Tensor
    rows: Tensor  # (B): where each utterance is in the caller's tensors
    width: int
    starts: Tensor | None = None  # (B,T), unless the band has all positions
    faulty: Tensor | None = None  # (B): given a bad id or range, where raising would have stalled

    @classmethod
    def of(
        cls,
        transcripts: Transcripts,
        frames: int,
        device: torch.device,
        rows: np.ndarray | None = None,
    ) -> Band:
        """Return the band of all positions. With tokens on the host, it takes one upload."""
        targets, counts = transcripts.targets, transcripts.token_counts
        rows = np.arange(len(counts)) if rows is None else rows
        columns, width = (transcripts.frame_counts, counts, counts + 1, rows), targets.shape[1] + 1
        if targets.is_cpu:
            labels, *lengths = upload(device, pad(targets, (0, 1)), *columns)
            faulty = None
        else:
            is_token = np.arange(width) < counts[:, None]
            limits = is_token.astype(np.int64), is_token * (transcripts.vocabularies[:, None] - 1)
            targets, present, lowest, highest, *lengths = upload(
                device, targets, is_token, *limits, *columns
            )
            given = torch.cat([targets, lowest[:, -1:]], 1)
            labels = given.clamp(lowest, highest)
            faulty = ((labels != given) & present).any(1)
        frame_lengths, target_lengths, position_lengths, places = lengths
        sizes = frame_lengths, target_lengths, position_lengths
        return cls(transcripts, frames, labels, *sizes, places, width, faulty=faulty)

    @classmethod
    def full(
        cls,
        frames: Tensor,
        vocabulary: int,
        targets: Tensor,
        frame_lengths: Tensor,
        target_lengths: Tensor,
    ) -> Band:
        """Return the band of all positions, for `frames` (B,T,...) and unchecked transcripts."""
        transcripts = Transcripts.checked(
            frames, vocabulary, targets, frame_lengths, target_lengths
        )
        return cls.of(transcripts, frames.shape[1], frames.device)

    def pruned(self, ranges: Tensor, width: int | None = None) -> Band:
        """Return the band of the positions in `ranges` (B,T,R), where R is `width` if given."""
        check_ranges(ranges, len(self.labels), self.frames, width)
        width, last = ranges.shape[2], self.positions - 1
        [ranges] = upload(self.device, ranges.long())
        starts = ranges[..., 0].clamp(0, last)
        wrong = (ranges != starts[..., None] + self.count(width)).any(2) & self.frame_mask()
        refuse_on_host("ranges", wrong, ranges, f"count up by one from a position from 0 to {last}")
        faulty = wrong.any(1) if self.faulty is None else self.faulty | wrong.any(1)
        return replace(self, starts=starts, width=width, faulty=faulty)

    def pruned_as(self, whole: Band) -> Band:
        """Return this group's part of the bounds of the `whole` batch."""
        starts = None if whole.starts is None else whole.starts[self.rows, : self.frames]
        faulty = None if whole.faulty is None else whole.faulty[self.rows]
        return replace(self, starts=starts, width=min(whole.width, self.positions), faulty=faulty)

    def spoil(self, values: Tensor) -> Tensor:
        """Return `values` (B,...) with NaN for each faulty utterance."""
        if self.faulty is None:
            return values
        return values.masked_fill(self.faulty.view(-1, *[1] * (values.ndim - 1)), torch.nan)

    @property
    def positions(self) -> int:
        """The padded U+1."""
        return self.labels.shape[1]

    @property
    def device(self) -> torch.device:
        return self.labels.device

    @property
    def kernels(self) -> ModuleType:
        return kernels.kernels_for(self.device)

    def count(self, stop: int) -> Tensor:
        return torch.arange(stop, device=self.device)

    def frame_mask(self) -> Tensor:
        """Return (B,T): which frames are not padding."""
        return self.count(self.frames) < self.frame_lengths[:, None]

    def position_mask(self) -> Tensor:
        """Return (B,U+1): which text positions are not padding."""
        return self.count(self.positions) < self.position_lengths[:, None]


def check_ranges(ranges: Tensor, size: int, frames: int, width: int | None = None) -> None:
    check_integers("ranges", ranges, "B,T,R", size, frames, width)
    if ranges.shape[2] == 0:
        raise ValueError("ranges (B,T,R) must hold at least one position for each frame")
