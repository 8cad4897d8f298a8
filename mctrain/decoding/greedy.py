"""The quickest search of each kind of output: greedy for a transducer, else the best path."""

import torch
from torch import Tensor

from mctrain.graphs import best_paths
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK

_LOOKAHEAD = 4  # frames joined at once. Most are blank, and a blank changes nothing


def greedy(
    model: Transducer, encoded: Tensor, lengths: Tensor, contexts: Tensor, unknown: int
) -> tuple[Tensor, Tensor]:
    """As deployed runtimes decode: at most a token a frame, with `<unk>` taken for blank.

    Returns each frame's token or blank (B, T), and the contexts (B, context) that follow them.
    Each row moves on to its own next token, so there are far fewer steps than frames.
    """
    size, frames, _ = encoded.shape
    encoder_out, lengths = model.encoder_projection(encoded), lengths.to(encoded.device)[:, None]
    emitted = contexts.new_zeros(size, frames + 1)  # rows that emit nothing write to the last
    rows, ahead = (torch.arange(n, device=encoded.device) for n in (size, _LOOKAHEAD))
    frame = torch.zeros_like(lengths)
    while (frame < lengths).any():
        window = frame + ahead
        heard = encoder_out[rows[:, None], window.clamp(max=frames - 1)]
        best = model.join(heard, model.predictor(contexts)[:, None]).argmax(dim=2)
        is_token = (best != BLANK) & (best != unknown) & (window < lengths)
        emits, first = is_token.max(dim=1, keepdim=True)
        token = best.gather(1, first)
        emitted.scatter_(1, (frame + first).where(emits, frames), token)
        contexts = torch.cat([contexts[:, 1:], token], dim=1).where(emits, contexts)
        frame = frame + (first + 1).where(emits, _LOOKAHEAD)
    return emitted[:, :frames], contexts


def best_path(model: CtcOutput, encoded: Tensor, lengths: Tensor) -> list[list[int]]:
    """Each row's tokens, perhaps among blanks."""
    log_probs = model(encoded)
    if model.is_plain:
        # Any units are a path of this one, so its V² arcs need not be visited.
        best = zip(log_probs.argmax(dim=-1).cpu(), lengths.tolist(), strict=True)
        return [units[:length].unique_consecutive().tolist() for units, length in best]
    graph = model.denominator.trellis if model.denominator else model.topology_trellis
    return [list(path.tokens) for path in best_paths(graph, log_probs, lengths)]
