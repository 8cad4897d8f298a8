"""The quickest search of each kind of output: greedy for a transducer, else the best path."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from mctrain.graphs import best_paths
from mctrain.kernels.upload import upload
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK

_LOOKAHEAD = 4  # frames joined at once. Most are blank, and a blank changes nothing
_DEVICE_LOOKS, _HOST_LOOKS = 3, 10  # at how far the rows have come. On a device, each is a wait.


@dataclass(frozen=True)
class GreedyState:
    """Where a search stopped, for the next chunk of the same rows to go on from."""

    predictor: Tensor  # (B, S)
    skip: Tensor  # (B, 1): the frames by which a TDT's last arc passed the end


def greedy(
    model: Transducer,
    encoded: Tensor,
    lengths: Tensor,
    unknown: int,
    state: GreedyState | None = None,
    blank_penalty: float = 0.0,
) -> tuple[Tensor, GreedyState]:
    """Decode `encoded` (B, T, D) of `lengths` as deployed runtimes do, going on from any `state`.

    Returns each frame's tokens (B, T, max_symbols), filled up with blank, and the next state.
    The token `unknown` is never among them. `blank_penalty` is taken off blank's logit.
    Each row moves on to its own next token, so there are far fewer steps than frames.
    """
    (size, frames, _), device, limit = encoded.shape, encoded.device, model.spec.max_symbols
    longest, encoder_out = int(lengths.max()) if size else 0, model.encoder_projection(encoded)
    moves = np.array(model.durations, np.int64).clip(min=int(limit == 1))  # one token fills a frame
    lengths, durations = upload(device, lengths[:, None], moves)
    state = state or GreedyState(model.predictor.start(size), torch.zeros_like(lengths))
    states, frame, symbols = state.predictor, state.skip.clone(), torch.zeros_like(lengths)
    emitted = lengths.new_zeros(size, frames * limit + 1)  # rows with no token write to the last
    reach = 1 if model.durations else _LOOKAHEAD
    rows, ahead = (torch.arange(n, device=device) for n in (size, reach))
    # Runtimes take `<unk>` for blank with a stateless predictor, and show it to an LSTM.
    ignored = BLANK if model.spec.lstm_layers else unknown
    for _ in _steps(longest, lengths, frame, max(model.durations, default=reach), limit > 1):
        window = frame + ahead
        frames_ahead = encoder_out[rows[:, None], window.clamp(max=frames - 1)]
        hidden = model.hidden(frames_ahead, model.predictor(states)[:, None])
        best = penalise_blank(model.joiner(hidden), blank_penalty).argmax(dim=2)
        is_token = (best != BLANK) & (best != ignored) & (window < lengths)
        emits, first = is_token.max(dim=1, keepdim=True)
        token, place = best.gather(1, first), frame + first
        after_token, after_blank = first + int(limit == 1), torch.full_like(first, reach)
        if model.durations:
            after_token = durations[model.duration_joiner(hidden).argmax(dim=2)]
            after_blank = after_token.clamp(min=1) * (frame < lengths)
        if limit > 1:
            symbols = symbols * (first == 0)  # those that its frame has so far
            place = place * limit + symbols
            stays = emits & (after_token == first) & (symbols + 1 < limit)
            after_token = torch.maximum(after_token, first + ~stays)
            symbols = (symbols + 1) * stays
        emitted.scatter_(1, place.where(emits, frames * limit), token)
        states = model.predictor.advance_where(states, token[:, 0], emits[:, 0])
        frame += after_token.where(emits, after_blank)
    skip = (frame - lengths).clamp(min=0) if model.durations else state.skip
    emitted = emitted.masked_fill(emitted == unknown, BLANK)[:, :-1]
    return emitted.unflatten(1, (frames, limit)), GreedyState(states, skip)


def penalise_blank(scores: Tensor, penalty: float) -> Tensor:
    """Take `penalty` off blank's among `scores` (..., V), in place."""
    if penalty:
        scores[..., BLANK] -= penalty
    return scores


def _steps(
    longest: int, lengths: Tensor, frame: Tensor, stride: int = _LOOKAHEAD, may_stay: bool = False
) -> Iterator[int]:
    """Yield until the caller has moved each `frame` to its length, with a few looks at them.

    A step takes from one frame to `stride`. So each look is followed by the steps that must
    still come, and the last by all that may. Steps past a row's end change nothing.
    If a step `may_stay` on its frame, the looks go on to the end.
    """
    remaining = longest
    for _ in count() if may_stay else range(_HOST_LOOKS if frame.is_cpu else _DEVICE_LOOKS):
        if remaining <= (0 if may_stay else 1):
            break
        yield from range(-(-remaining // stride))
        remaining = int((lengths - frame).max())
    yield from range(remaining)


def best_path(
    model: CtcOutput, encoded: Tensor, lengths: Tensor, blank_penalty: float = 0.0
) -> list[list[int]]:
    """Each row's tokens, perhaps among blanks."""
    log_probs = penalise_blank(model(encoded), blank_penalty)
    if model.is_plain:
        # Any units are a path of this one, so its V² arcs need not be visited.
        best = zip(log_probs.argmax(dim=-1).cpu(), lengths.tolist(), strict=True)
        return [units[:length].unique_consecutive().tolist() for units, length in best]
    graph = model.denominator.trellis if model.denominator else model.topology_trellis
    return [list(path.tokens) for path in best_paths(graph, log_probs, lengths)]
