"""The exact best path of each transcript, by the kernels of the losses in the max semiring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mctrain.graphs import Graph, Path, best_paths, build_trellis, occupancies
from mctrain.losses.band import Band
from mctrain.losses.ctc import checked_transcripts, transcript_graphs, with_blank_prior
from mctrain.losses.recursion import Recursion
from mctrain.tensor_checks import check_floats


@dataclass(frozen=True)
class TokenPath:
    """One utterance's best path. Each array has an entry for each token, in the text's order."""

    frames: np.ndarray  # where it starts
    last_frames: np.ndarray
    log_probs: np.ndarray  # on the frame where the model is surest of it
    posteriors: np.ndarray  # the share of the transcript's paths that have it on that frame
    score: float  # of the whole path
    worst_step: float  # the lowest score along it, of a token or of a blank

    def later(self, frames: int) -> Self:
        return replace(self, frames=self.frames + frames, last_frames=self.last_frames + frames)


@torch.no_grad()
def transducer_paths(
    arcs: Tensor,
    ranges: Tensor | None,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    variant: str = "regular",
    durations: Sequence[int] = (),
) -> list[TokenPath | None]:
    """From `arcs` (2,B,T,R): the log-probabilities of blank and of the next token in each cell.

    Without `ranges`, R is U+1. An utterance that has no path gives None.
    A TDT has no `ranges`, and its `arcs` (2+D,B,T,U+1) go on with those of its `durations`.
    """
    check_floats(
        "arcs", arcs, "2+D,B,T,R" if durations else "2,B,T,R", 2 + len(durations), None, None, None
    )
    if durations and ranges is not None:
        raise ValueError("ranges must be None with durations, whose arcs have all positions")
    (blank, symbol), duration = arcs[:2], arcs[2:].movedim(0, 3)
    tokens = (
        blank.shape[2] - 1 if ranges is None else max(int(ranges.max()), int(target_lengths.max()))
    )
    any_targets = torch.ones(len(blank), tokens, dtype=torch.int64)
    band = Band.full(blank, 2, any_targets, frame_lengths, target_lengths)
    band = band if ranges is None else band.pruned(ranges, blank.shape[2])
    recursion = Recursion(variant, 0.0, tuple(durations))
    losses, best = recursion.run(band, blank, symbol, True, duration)
    blanks, cells = (flow.nonzero(as_tuple=True) for flow in best.score_gradients())
    last_frames = cells[1]
    if best.durations is not None:
        moves = torch.tensor(durations, device=blank.device)[best.durations[cells].argmax(1)]
        last_frames = last_frames + (moves - 1).clamp(min=0)
    del best
    worst = torch.full_like(losses, torch.inf)
    for scores, taken in ((blank, blanks), (symbol, cells)):
        worst.scatter_reduce_(0, taken[0], scores[taken], "amin")
    posteriors = recursion.run(band, blank, symbol, duration=duration)[1].symbol[cells]
    bounds = cells[0].bincount(minlength=len(blank)).cumsum(0).tolist()
    values = cells[1], last_frames, symbol[cells], posteriors
    columns = (np.split(column.cpu().numpy(), bounds) for column in values)
    rows = zip(losses.tolist(), worst.tolist(), *columns, strict=False)
    return [
        TokenPath(frames, lasts, log_probs, shares, -loss, lowest) if np.isfinite(loss) else None
        for loss, lowest, frames, lasts, log_probs, shares in rows
    ]


@torch.no_grad()
def ctc_paths(
    log_probs: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    topology: str | Graph = "standard",
    blank_prior: Tensor | None = None,
) -> list[TokenPath | None]:
    """From (B,T,V) and (B,U), as `ctc_loss` takes them. An utterance with no path gives None.

    `blank_prior` (B,T) is added to blank's score in choosing the path, but not in scoring it.
    """
    transcripts = checked_transcripts(log_probs, targets, frame_lengths, target_lengths)
    trellis = build_trellis(transcript_graphs(topology, *transcripts))
    scores = log_probs if blank_prior is None else with_blank_prior(log_probs, blank_prior)
    paths = best_paths(trellis, scores, frame_lengths)
    units = np.zeros(log_probs.shape[:2], np.int64)
    for row, path in zip(units, paths, strict=True):
        row[: len(path.units)] = path.units
    read = torch.from_numpy(units).to(log_probs.device)[..., None]
    steps, shares = (
        table.gather(2, read)[..., 0].float().cpu().numpy()
        for table in (log_probs, occupancies(trellis, scores, frame_lengths))
    )
    return list(map(_token_path, paths, units, steps, shares))


def _token_path(
    path: Path, units: np.ndarray, steps: np.ndarray, shares: np.ndarray
) -> TokenPath | None:
    if not np.isfinite(path.score):
        return None
    frames = np.array(path.token_frames, np.int64).clip(max=len(path.units) - 1)
    # A token has its first frame, and those after it that are not blank.
    spoken = np.union1d(frames, np.flatnonzero(units)) if len(frames) else frames
    firsts = spoken.searchsorted(frames)
    lasts = np.maximum(firsts, np.append(firsts[1:], len(spoken)) - 1)
    owner = frames.searchsorted(spoken, side="right")
    surest = spoken[np.lexsort((-steps[spoken], owner))[firsts]]
    taken = steps[: len(path.units)]
    scores = float(taken.sum()), float(taken.min(initial=0))
    return TokenPath(frames, spoken[lasts], steps[surest], shares[surest], *scores)
