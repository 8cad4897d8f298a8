"""A batch's tokens and lengths, checked. Whatever depends on them is worked out on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mctrain.kernels.upload import upload
from mctrain.tensor_checks import check_integers, checked_lengths, refuse_on_host


@dataclass(frozen=True)
class Transcripts:
    """Tokens that were given on a device stay there unchecked, as a look would stall it."""

    targets: Tensor  # (B,U)
    frame_counts: np.ndarray  # (B)
    token_counts: np.ndarray
    vocabularies: np.ndarray

    @classmethod
    def checked(
        cls,
        frames: Tensor,
        vocabulary: int,
        targets: Tensor,
        frame_lengths: Tensor,
        target_lengths: Tensor,
        fewest_frames: int = 1,
    ) -> Transcripts:
        """Return the transcripts `targets` (B,U) of `frames` (B,T,...), or raise a ValueError."""
        size, length = frames.shape[:2]
        check_integers("targets", targets, "B,U", size, None)
        tokens, targets = targets.shape[1], targets.long()
        frame_lengths = checked_lengths("frame_lengths", frame_lengths, size, fewest_frames, length)
        token_counts = checked_lengths("target_lengths", target_lengths, size, 0, tokens).numpy()
        if targets.is_cpu:
            ids, present = targets.numpy(), np.arange(tokens) < token_counts[:, None]
            wrong = torch.from_numpy(present & ((ids < 1) | (ids >= vocabulary)))
            refuse_on_host(
                "targets", wrong, targets, f"be a token id between 1 and {vocabulary - 1}"
            )
            targets = torch.from_numpy(ids * present)
        return cls(targets, frame_lengths.numpy(), token_counts, np.full(size, vocabulary))

    @classmethod
    def joined(cls, parts: Sequence[Transcripts]) -> Transcripts:
        """Return the utterances of all `parts` as one batch."""
        if len(parts) == 1:
            return parts[0]
        targets = [part.targets for part in parts]
        model = next((x for x in targets if not x.is_cpu), targets[0])
        whole = model.new_zeros(sum(map(len, targets)), max(x.shape[1] for x in targets))
        places = whole.split([len(x) for x in targets])
        for place, tokens in zip(places, upload(model.device, *targets), strict=True):
            place[:, : tokens.shape[1]] = tokens
        columns = ((x.frame_counts, x.token_counts, x.vocabularies) for x in parts)
        return cls(whole, *map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.frame_counts)

    def select(self, utterances: np.ndarray) -> Transcripts:
        """Return `utterances`, which rise, without the padding that only the others needed."""
        token_counts = self.token_counts[utterances]
        targets = self.targets[:, : token_counts.max()]
        if len(utterances) < len(self):
            targets = targets.index_select(0, *upload(targets.device, utterances))
        frame_counts, vocabularies = self.frame_counts[utterances], self.vocabularies[utterances]
        return Transcripts(targets, frame_counts, token_counts, vocabularies)

    def band_width(self, wanted: int, variant: str) -> int:
        """Return the R that is `wanted`, or more if an utterance could not cross it."""
        if variant != "regular":
            return wanted
        return max(wanted, passable_width(self.frame_counts, self.token_counts))


def passable_width(frame_counts: np.ndarray, token_counts: np.ndarray) -> int:
    """Return the narrowest band that every utterance can cross: a frame emits up to R-1 tokens."""
    return int((-(-token_counts // frame_counts)).max(initial=0)) + 1
