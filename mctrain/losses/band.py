"""The cells over which a loss sums: a checked batch of transcripts, lengths and pruning bounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain import kernels
from mctrain.tensor_checks import check_integers, checked_lengths


@dataclass(frozen=True)
class Band:
    """Frame t of utterance b has the text positions `starts[b,t] + range(width)`.

    Every index in it is safe to read with, whatever the caller gave.
    """

    labels: Tensor  # (B,U+1): the token that follows each position; 0 from the last one on
    starts: Tensor  # (B,T)
    width: int
    frame_lengths: Tensor  # (B)
    target_lengths: Tensor  # (B)
    faulty: Tensor  # (B): given a bad id or range where raising would have stalled the device
    # The lengths again, on the host, from which all sizes are worked out.
    frame_counts: list[int]
    token_counts: list[int]

    @classmethod
    def full(
        cls,
        frames: Tensor,
        vocabulary: int,
        targets: Tensor,
        frame_lengths: Tensor,
        target_lengths: Tensor,
    ) -> Band:
        """Return the band of all positions, for `frames` (B,T,...) and `targets` (B,U)."""
        (size, length), device = frames.shape[:2], frames.device
        check_integers("targets", targets, "B,U", size, None)
        tokens = targets.shape[1]
        frame_lengths = checked_lengths("frame_lengths", frame_lengths, size, 1, length)
        target_lengths = checked_lengths("target_lengths", target_lengths, size, 0, tokens)
        targets = targets.long()
        present = upload(torch.arange(tokens) < target_lengths[:, None], targets.device)
        wrong = present & ((targets < 1) | (targets >= vocabulary))
        _refuse("targets", wrong, targets, f"be a token id between 1 and {vocabulary - 1}")
        labels = targets.where(present & ~wrong, 0)
        return cls(
            labels=upload(pad(labels, (0, 1)), device),
            starts=torch.zeros(size, length, dtype=torch.int64, device=device),
            width=tokens + 1,
            frame_lengths=upload(frame_lengths, device),
            target_lengths=upload(target_lengths, device),
            faulty=upload(wrong.any(1), device),
            frame_counts=frame_lengths.tolist(),
            token_counts=target_lengths.tolist(),
        )

    def pruned(self, ranges: Tensor, width: int | None = None) -> Band:
        """Return the band of the positions in `ranges` (B,T,R), where R is `width` if given."""
        check_integers("ranges", ranges, "B,T,R", *self.starts.shape, width)
        width, last = ranges.shape[2], self.positions - 1
        if width == 0:
            raise ValueError("ranges (B,T,R) must hold at least one position for each frame")
        ranges = upload(ranges.long(), self.device)
        starts = ranges[..., 0].clamp(0, last)
        wrong = (ranges != starts[..., None] + self.count(width)).any(2) & self.frame_mask()
        _refuse("ranges", wrong, ranges, f"count up by one from a position between 0 and {last}")
        return replace(self, starts=starts, width=width, faulty=self.faulty | wrong.any(1))

    @property
    def frames(self) -> int:
        """The padded T."""
        return self.starts.shape[1]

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
        return self.count(self.positions) <= self.target_lengths[:, None]

    def groups(self, frame_limit: int) -> Iterator[tuple[Tensor, Band]]:
        """Yield the rows and the trimmed band of groups of like length, the longest first.

        A group has at most `frame_limit` padded frames, unless it is a single utterance.
        """
        order = sorted(range(len(self.labels)), key=self.frame_counts.__getitem__, reverse=True)
        while order:
            size = max(1, frame_limit // self.frame_counts[order[0]])
            yield self._select(order[:size])
            del order[:size]

    def _select(self, utterances: list[int]) -> tuple[Tensor, Band]:
        rows = upload(torch.tensor(utterances), self.device)
        frame_counts = [self.frame_counts[b] for b in utterances]
        token_counts = [self.token_counts[b] for b in utterances]
        positions = max(token_counts) + 1
        return rows, Band(
            labels=self.labels[rows, :positions],
            starts=self.starts[rows, : max(frame_counts)],
            width=min(self.width, positions),
            frame_lengths=self.frame_lengths[rows],
            target_lengths=self.target_lengths[rows],
            faulty=self.faulty[rows],
            frame_counts=frame_counts,
            token_counts=token_counts,
        )


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Move `values` to `device`. A copy from the host does not wait for the device's queue."""
    return values.to(device, non_blocking=values.is_cpu)


def _refuse(name: str, wrong: Tensor, values: Tensor, rule: str) -> None:
    if wrong.is_cpu and wrong.any():
        b, i = wrong.nonzero()[0].tolist()
        raise ValueError(f"{name}[{b}, {i}] must {rule}; got {values[b, i].tolist()}")
