"""The frames of a beam's hypotheses, where an arc may stay on its frame or skip some.

On each step, those of a row's hypotheses that are furthest behind take an arc, and the rest wait.
A TDT's arc has its likeliest duration, as in greedy search, and that adds nothing to its score.
So the beam is spent on different tokens, not on one text at several paces.
"""

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.upload import upload
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK


class Pacing:
    """For B rows of `lengths` and a beam of `width`. Each step calls `plan`, and then `move`."""

    def __init__(
        self, output: Transducer, lengths: Tensor, width: int, device: torch.device
    ) -> None:
        self._output, self._limit = output, output.spec.max_symbols
        durations = np.array(output.durations, np.int64)
        self._lengths, self._durations = upload(device, lengths[:, None], durations)
        # A place is a frame times `_limit`, plus the tokens emitted on that frame so far.
        self._ends = self._lengths * self._limit
        self._places = self._lengths.new_zeros(len(lengths), width)
        self._is_earlier = torch.ones(width, width, dtype=torch.bool, device=device).tril(-1)
        self._look()

    def current(self, frames: Tensor) -> Tensor:
        """(B, T, J) -> (B, 1, J): the frame of the hypotheses that are due."""
        return frames.take_along_dim(self._now.clamp(max=frames.shape[1] - 1)[..., None], 1)

    def plan(self, hidden: Tensor) -> Tensor:
        """Find where each one's arcs lead, from the joiner's `hidden` layer (B, K, J).

        Returns (B, K, K): whether the first's blank and the second's token lead to one place.
        """
        duration = torch.zeros_like(self._places)
        if self._output.durations:
            duration = self._durations[self._output.duration_joiner(hidden).argmax(dim=2)]
        by_blank = (self._now + duration.clamp(min=1)) * self._limit
        places = torch.stack([by_blank, by_blank.where(duration > 0, self._places + 1)])
        self._by_blank, self._by_token = places.where(self.is_due, self._places).minimum(self._ends)
        return self._by_blank[:, :, None] == self._by_token[:, None]

    def move(self, parent: Tensor, token: Tensor, key: Tensor, scores: Tensor) -> Tensor:
        """Follow the next beam, each of which is a `parent` and a `token`. All are (B, K).

        Returns its `scores`, with those of one `key` and one place summed in the first of them.
        """
        by_blank, by_token = (x.gather(1, parent) for x in (self._by_blank, self._by_token))
        places = by_blank.where(token == BLANK, by_token)
        is_same = (key[:, :, None] == key[:, None]) & (places[:, :, None] == places[:, None])
        is_same &= (scores > -torch.inf)[:, :, None] & (scores > -torch.inf)[:, None]
        scores = scores[:, None].where(is_same, -torch.inf).logsumexp(dim=2)
        scores = scores.masked_fill((is_same & self._is_earlier).any(dim=2), -torch.inf)
        self._places = places.where(scores > -torch.inf, self._ends)
        self._look()
        return scores

    def _look(self) -> None:
        frames = self._places // self._limit
        self._now = frames.amin(dim=1, keepdim=True)
        self.is_due = (frames == self._now) & (self._now < self._lengths)
