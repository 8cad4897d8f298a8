"""Beam search over a whole batch at once, for a transducer or for standard CTC.

A step adds at most one token. K is the beam. A hypothesis's score sums over its paths: on each
step, one that adds a token and so becomes another in the beam is merged into it before pruning.
A step is a frame, unless the transducer has durations or several tokens on a frame: see `pacing`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from mctrain.decoding.greedy import penalise_blank
from mctrain.decoding.pacing import Pacing
from mctrain.decoding.scorers import Scorer
from mctrain.kernels.upload import upload
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.transducer import Transducer
from mctrain.text import BLANK

_HASH_BASE = 0x2545F4914F6CDD1D
_STEPS_PER_LOOK = 16  # at whether a paced search has ended. On a device, each look is a wait.


@dataclass(frozen=True)
class _Beam:
    """Each field is (B, K, ...)."""

    by_blank: Tensor  # the log-probability of its paths after which any token is a new one
    by_token: Tensor  # and of those that end in CTC's last token, which a repeat only lengthens
    bonus: Tensor  # from the scorers
    last: Tensor  # its last token (B, K, 1)
    predictor: Tensor  # a transducer's state
    key: Tensor  # a hash of all its tokens
    parent_key: Tensor  # and of all but the last
    states: Tensor  # of each scorer

    def first(self, rows: int) -> "_Beam":
        return _Beam(*(values[:rows] for values in vars(self).values()))

    @property
    def total(self) -> Tensor:
        return torch.logaddexp(self.by_blank, self.by_token)


def beam_search(
    output: Transducer | CtcOutput,
    encoded: Tensor,
    lengths: Tensor,
    width: int,
    unknown: int,
    scorers: Sequence[Scorer] = (),
    blank_penalty: float = 0.0,
) -> list[list[tuple[list[int], float]]]:
    """For each row of (B, T, D), up to K lists of tokens with their scores, the best first.

    With `lengths` on the host, it waits for the device only at the end, to read the results,
    and in a paced search every few steps. `blank_penalty` is taken off blank's log-probability.
    """
    lengths = lengths.cpu()
    order = lengths.argsort(descending=True, stable=True)  # so that finished rows drop off the end
    alive = (lengths > torch.arange(int(lengths.max()) + 1)[:, None]).sum(dim=1).tolist()
    encoded = encoded.index_select(0, *upload(encoded.device, order))
    scorers = [scorer.on(encoded.device) for scorer in scorers]
    options = width, unknown, scorers, blank_penalty
    if isinstance(output, Transducer) and (output.durations or output.spec.max_symbols > 1):
        choices, totals, vocabulary = _paced_search(output, encoded, lengths[order], *options)
        alive = [len(encoded)] * len(choices)
    else:
        choices, totals, vocabulary = _search(output, encoded, alive, *options)
    beams = _trace_back(choices.cpu().numpy(), totals.cpu().numpy(), alive, vocabulary)
    return [beams[row] for row in order.argsort().tolist()]


def _search(
    output: Transducer | CtcOutput,
    encoded: Tensor,
    alive: list[int],
    width: int,
    unknown: int,
    scorers: Sequence[Scorer],
    blank_penalty: float = 0.0,
) -> tuple[Tensor, Tensor, int]:
    """Return the choices (T, B, K), the final scores and V. Frame t has `alive[t]` rows."""
    size, device = len(encoded), encoded.device
    if isinstance(output, Transducer):
        frames, state = output.encoder_projection(encoded), output.predictor.start(1)[0]
    else:
        frames, state = output(encoded), encoded.new_empty(0)
    beam, totals = _start(size, width, state, scorers), torch.empty(size, width, device=device)
    choices = torch.zeros(len(alive) - 1, size, width, dtype=torch.int64, device=device)
    vocabulary = 1
    for frame, rows in enumerate(alive):
        if rows < len(beam.key):
            totals[rows : len(beam.key)] = _final_scores(beam, scorers, rows)
            beam = beam.first(rows)
        if not rows:
            break
        log_probs = frames[:rows, frame, None]
        if isinstance(output, Transducer):
            log_probs = output.join(log_probs, output.predictor(beam.predictor)).log_softmax(dim=2)
        log_probs, vocabulary = penalise_blank(log_probs, blank_penalty), log_probs.shape[2]
        beam, choices[frame, :rows] = _advance(beam, log_probs, output, unknown, scorers)
    return choices, totals, vocabulary


def _paced_search(
    output: Transducer,
    encoded: Tensor,
    lengths: Tensor,
    width: int,
    unknown: int,
    scorers: Sequence[Scorer],
    blank_penalty: float,
) -> tuple[Tensor, Tensor, int]:
    """As `_search`, where each hypothesis has its own frame. The choices are (steps, B, K)."""
    frames, vocabulary = output.encoder_projection(encoded), output.joiner.out_features
    beam = _start(len(encoded), width, output.predictor.start(1)[0], scorers)
    pacing, choices = Pacing(output, lengths, width, encoded.device), []
    waiting = torch.full((vocabulary,), -torch.inf, device=encoded.device)
    waiting[:1] = 0  # a blank that costs nothing
    for step in count(1):
        hidden = output.hidden(pacing.current(frames), output.predictor(beam.predictor))
        log_probs = penalise_blank(output.joiner(hidden).log_softmax(dim=2), blank_penalty)
        log_probs = log_probs.where(pacing.is_due[..., None], waiting)
        meets = pacing.plan(hidden)
        beam, choice = _advance(beam, log_probs, output, unknown, scorers, meets)
        scores = pacing.move(choice // vocabulary, choice % vocabulary, beam.key, beam.by_blank)
        beam = replace(beam, by_blank=scores)
        choices.append(choice)
        if (encoded.is_cpu or step % _STEPS_PER_LOOK == 0) and not pacing.is_due.any():
            break
    return torch.stack(choices), _final_scores(beam, scorers, 0), vocabulary


def _start(size: int, width: int, state: Tensor, scorers: Sequence[Scorer]) -> _Beam:
    nothing = torch.full((size, width), -torch.inf, device=state.device)
    by_blank, key = nothing.clone(), torch.ones_like(nothing, dtype=torch.int64)
    by_blank[:, 0] = 0
    starts = np.array([scorer.start for scorer in scorers], np.int64)
    states = upload(state.device, starts)[0].expand(size, width, -1)
    history = torch.full_like(key, BLANK)[..., None], state.expand(size, width, -1)
    return _Beam(by_blank, nothing, torch.zeros_like(nothing), *history, key, -key, states)


def _advance(
    beam: _Beam,
    log_probs: Tensor,
    output: Transducer | CtcOutput,
    unknown: int,
    scorers: Sequence[Scorer],
    meets: Tensor | None = None,
) -> tuple[_Beam, Tensor]:
    """The next beam, and each of its members as `parent * V + token`, where blank adds nothing.

    `meets` (B, K, K) says whether one's blank and another's token lead to the same place in time.
    """
    total, last, is_ctc = beam.total, beam.last, isinstance(output, CtcOutput)
    candidates = total[..., None] + log_probs
    size, width, vocabulary = candidates.shape
    by_blank, by_token = candidates[..., BLANK].clone(), beam.by_token
    if is_ctc:
        again = log_probs.expand_as(candidates).gather(2, last)
        by_token = by_token + again[..., 0]
        candidates.scatter_(2, last, beam.by_blank[..., None] + again)

    is_alive = total > -torch.inf
    is_parent = (beam.parent_key[:, :, None] == beam.key[:, None]) & is_alive[:, None]
    if meets is not None:
        is_parent &= meets
    has_parent, parent = (is_parent & is_alive[..., None]).max(dim=2)
    flat, ways_in = candidates.view(size, -1), (parent * vocabulary + last[..., 0]) * has_parent
    if meets is not None:  # two of one text may meet the same arc, which joins only the first
        has_parent &= ~(ways_in[:, :, None] == ways_in[:, None]).tril(-1).any(dim=2)
    joining = flat.gather(1, ways_in).where(has_parent, -torch.inf)
    flat.scatter_(1, ways_in, -torch.inf)  # those with no parent strike a blank, which is set below
    if is_ctc:
        by_token = torch.logaddexp(by_token, joining)
    else:
        by_blank = torch.logaddexp(by_blank, joining)
    candidates[..., BLANK] = torch.logaddexp(by_blank, by_token)
    candidates[..., unknown] = -torch.inf

    if scorers:
        bonuses, next_states = _consult(beam, scorers)
        choice = (flat + bonuses).topk(width).indices
        bonus = bonuses.gather(1, choice)
        states = torch.stack([x.gather(1, choice) for x in next_states], dim=2)
    else:
        choice, bonus, states = flat.topk(width).indices, beam.bonus, beam.states
    parent, token, score = choice // vocabulary, choice % vocabulary, flat.gather(1, choice)
    stays, key = token == BLANK, beam.key.gather(1, parent)
    if isinstance(output, Transducer):
        predictor = beam.predictor.take_along_dim(parent[..., None], 1)
        predictor = output.predictor.advance_where(predictor, token, ~stays)
    else:
        predictor = beam.predictor
        by_blank = by_blank.gather(1, parent).where(stays, -torch.inf)
        by_token = by_token.gather(1, parent).where(stays, score)
    following = _Beam(
        by_blank if is_ctc else score,
        by_token,
        bonus,
        last[..., 0].gather(1, parent).where(stays, token)[..., None],
        predictor,
        key.where(stays, key * _HASH_BASE + token),
        beam.parent_key.gather(1, parent).where(stays, key),
        states,
    )
    return following, choice


def _consult(beam: _Beam, scorers: Sequence[Scorer]) -> tuple[Tensor, list[Tensor]]:
    """Each candidate's bonus, and its state in each scorer. All are (B, K*V)."""
    size, bonuses, next_states = len(beam.key), beam.bonus.reshape(-1, 1), []
    for scorer, states in zip(scorers, beam.states.flatten(0, 1).split(1, dim=1), strict=True):
        scores, following = scorer.step(states)
        scores[:, BLANK], following[:, BLANK] = 0, states[:, 0]
        bonuses = scores.add_(bonuses)
        next_states.append(following.view(size, -1))
    return bonuses.view(size, -1), next_states


def _final_scores(beam: _Beam, scorers: Sequence[Scorer], first_row: int) -> Tensor:
    scores = (beam.total + beam.bonus)[first_row:]
    for scorer, states in zip(scorers, beam.states[first_row:].unbind(2), strict=True):
        scores += scorer.final(states)
    return scores


def _trace_back(
    choices: np.ndarray, totals: np.ndarray, alive: list[int], vocabulary: int
) -> list[list[tuple[list[int], float]]]:
    ranking = np.argsort(-totals, axis=1, kind="stable")
    member, rows = ranking.copy(), np.arange(len(totals))[:, None]
    tokens = np.zeros_like(choices)
    for frame in reversed(range(len(choices))):
        active = slice(alive[frame])
        member[active], tokens[frame, active] = np.divmod(
            choices[frame][rows[active], member[active]], vocabulary
        )
    return [
        [
            (path[path != BLANK].tolist(), s)
            for path, s in zip(paths, scores, strict=True)
            if s > -np.inf
        ]
        for paths, scores in zip(
            tokens.transpose(1, 2, 0), totals[rows, ranking].tolist(), strict=True
        )
    ]
