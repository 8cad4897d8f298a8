"""The quickest search of each kind of output: greedy for a transducer, else the best path."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mctrain.graphs import best_paths
from mctrain.kernels.upload import upload
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK

_LOOKAHEAD = 4  # frames joined at once. Most are blank, and a blank changes nothing
_DEVICE_LOOKS, _HOST_LOOKS = 3, 10  # at how far the rows have come. On a device, each is a wait.


def greedy(
    model: Transducer, encoded: Tensor, lengths: Tensor, contexts: Tensor, unknown: int
) -> tuple[Tensor, Tensor]:
    """As deployed runtimes decode: at most a token a frame, with `<unk>` taken for blank.

    Returns each frame's token or blank (B, T), and the contexts (B, context) that follow them.
    Each row moves on to its own next token, so there are far fewer steps than frames.
    """
    size, frames, _ = encoded.shape
    longest, encoder_out = int(lengths.max()) if size else 0, model.encoder_projection(encoded)
    [lengths] = upload(encoded.device, lengths[:, None])
    emitted = contexts.new_zeros(size, frames + 1)  # rows that emit nothing write to the last
    rows, ahead = (torch.arange(n, device=encoded.device) for n in (size, _LOOKAHEAD))
    frame = torch.zeros_like(lengths)
    for _ in _steps(longest, lengths, frame):
        window = frame + ahead
        frames_ahead = encoder_out[rows[:, None], window.clamp(max=frames - 1)]
        best = model.join(frames_ahead, model.predictor(contexts)[:, None]).argmax(dim=2)
        is_token = (best != BLANK) & (best != unknown) & (window < lengths)
        emits, first = is_token.max(dim=1, keepdim=True)
        token = best.gather(1, first)
        emitted.scatter_(1, (frame + first).where(emits, frames), token)
        contexts = torch.cat([contexts[:, 1:], token], dim=1).where(emits, contexts)
        frame += (first + 1).where(emits, _LOOKAHEAD)
    return emitted[:, :frames], contexts


def _steps(longest: int, lengths: Tensor, frame: Tensor) -> Iterator[int]:
    """Yield until the caller has moved each `frame` to its length, with a few looks at them.

    A step takes from one frame to `_LOOKAHEAD`. So each look is followed by the steps that must
    still come, and the last by all that may. Steps past a row's end change nothing.
    """
    remaining = longest
    for _ in range(_HOST_LOOKS if frame.is_cpu else _DEVICE_LOOKS):
        if remaining <= 1:
            break
        yield from range(-(-remaining // _LOOKAHEAD))
        remaining = int((lengths - frame).max())
    yield from range(remaining)


def best_path(model: CtcOutput, encoded: Tensor, lengths: Tensor) -> list[list[int]]:
    """Each row's tokens, perhaps among blanks."""
    log_probs = model(encoded)
    if model.is_plain:
        # Any units are a path of this one, so its V² arcs need not be visited.
        best = zip(log_probs.argmax(dim=-1).cpu(), lengths.tolist(), strict=True)
        return [units[:length].unique_consecutive().tolist() for units, length in best]
    graph = model.denominator.trellis if model.denominator else model.topology_trellis
    return [list(path.tokens) for path in best_paths(graph, log_probs, lengths)]
