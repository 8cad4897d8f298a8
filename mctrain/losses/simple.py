"""The simple loss, whose joiner is a sum of logits, smoothed as in Kuang et al. (2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mctrain.kernels.precision import score_dtype
from mctrain.losses.band import Band
from mctrain.losses.gradients import reduce, with_backward
from mctrain.losses.recursion import Occupancy, Recursion
from mctrain.tensor_checks import check_device, check_floats, check_scales


def simple_rnnt_loss(
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    *,
    lm_scale: float = 0.0,
    am_scale: float = 0.0,
    variant: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "none",
) -> tuple[Tensor, Occupancy]:
    """Return the loss (B) of the joiner `am[t] + lm[u]`, and its occupancies for `prune_ranges`.

    `am` (B,T,V) and `lm` (B,U+1,V) are unnormalised. Each arc scores

        (1 - lm_scale - am_scale) * log_softmax(am[t] + lm[u])
        + lm_scale * log_softmax(lm[u]) + am_scale * log_softmax(am[t] + log(unigram))

    where the unigram is the mean of `softmax(lm[u])` over the utterance's own positions.
    """
    loss = SimpleLoss(lm_scale, am_scale, Recursion(variant, delay_penalty))
    check_floats("am", am, "B,T,V", None, None, None)
    band = Band.full(am, am.shape[2], targets, frame_lengths, target_lengths)
    check_floats("lm", lm, "B,U+1,V", len(am), band.width, am.shape[2])
    check_device(band.device, lm=lm)
    with torch.autocast(band.device.type, enabled=False):
        losses, occupancy = loss(am, lm, band)
    return reduce(losses, reduction), occupancy


@dataclass(frozen=True)
class SimpleLoss:
    """`simple_rnnt_loss` on a checked band, outside autocast."""

    lm_scale: float
    am_scale: float
    recursion: Recursion

    def __post_init__(self) -> None:
        check_scales(self.lm_scale, self.am_scale)

    def __call__(self, am: Tensor, lm: Tensor, band: Band) -> tuple[Tensor, Occupancy]:
        dtype = score_dtype(torch.promote_types(am.dtype, lm.dtype))
        scores = self._arc_scores(am.to(dtype), lm.to(dtype), band)
        with torch.no_grad():
            losses, occupancy = self.recursion.run(band, *scores)
        return with_backward(losses, scores, _backward, occupancy.score_gradients()), occupancy

    def _arc_scores(self, am: Tensor, lm: Tensor, band: Band) -> tuple[Tensor, Tensor]:
        """Return the scores (B,T,U+1) of blank and of each position's label."""
        log_matmul, lengths = band.kernels.log_matmul, (band.frame_lengths, band.target_lengths)
        present = band.position_mask()[..., None]
        # The joint term ignores a shift of lm's rows, so one normalised copy serves every term.
        lm = lm.where(present, 0).log_softmax(2)
        shared = (self.lm_scale + self.am_scale - 1) * log_matmul(am, lm, *lengths)
        # Tokens are picked out before any scaling: there are far fewer of them than V.
        pairs = pad(band.labels[..., None], (1, 0))
        from_lm = (1 - self.am_scale) * lm.gather(2, pairs)
        if self.am_scale:
            # A sum serves for the mean, as the softmax ignores the factor between them.
            # The floor keeps a token that every row masks out from giving a NaN gradient.
            floored = lm.clamp(min=torch.finfo(lm.dtype).min / 2)
            unigram = floored.where(present, -torch.inf).logsumexp(1, keepdim=True)
            alone = log_matmul(am, unigram, band.frame_lengths, torch.zeros_like(lengths[1]))
            shared = shared - self.am_scale * alone
            from_lm = from_lm + self.am_scale * unigram.gather(
                2, pairs.flatten(1)[:, None]
            ).view_as(pairs)
        tokens = pad(band.labels, (1, 0))[:, None].expand(-1, am.shape[1], -1)
        from_am = (1 - self.lm_scale) * am.gather(2, tokens)
        am_blank, am_symbol = from_am.split([1, band.width], 2)
        lm_blank, lm_symbol = from_lm[:, None].unbind(3)
        return shared + am_blank + lm_blank, shared + am_symbol + lm_symbol


def _backward(upstream: Tensor, *score_gradients: Tensor) -> list[Tensor]:
    return [grad * -upstream[:, None, None] for grad in score_gradients]
