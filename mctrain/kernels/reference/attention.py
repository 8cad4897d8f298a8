"""Attention in which each of N frames sees one range of frames. H is heads, and W their width."""

import torch
from torch import Tensor


def attention(query: Tensor, key: Tensor, value: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """Return the attended values (N,H,W), and the log-normalisers (N,H) in float32.

    `query`, `key` and `value` are (N,H,W). `ranges` is (4,N) in int32: frame n sees the frames from
    `ranges[0,n]` to before `ranges[1,n]`, and is seen by those from `ranges[2,n]` to before
    `ranges[3,n]`. No range is empty.
    """
    with torch.autocast(query.device.type, enabled=False):
        scores = _scores(query, key, ranges)
        output = torch.einsum("hqk,khw->qhw", scores.softmax(2), value.float())
        return output.to(query.dtype).contiguous(), scores.logsumexp(2).T.contiguous()


def attention_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ranges: Tensor,
    output: Tensor,
    normalisers: Tensor,
    output_grad: Tensor,
) -> Tensor:
    """Return (3,N,H,W): the gradients by `query`, `key` and `value`, from what `attention` gave."""
    with torch.autocast(query.device.type, enabled=False):
        weights, grad = (_scores(query, key, ranges) - normalisers.T[..., None]).exp(), output_grad
        by_weight = torch.einsum("qhw,khw->hqk", grad.float(), value.float())
        mean = (grad.float() * output).sum(2).T[..., None]
        by_score = weights * (by_weight - mean) * query.shape[2] ** -0.5
        grads = [
            torch.einsum("hqk,khw->qhw", by_score, key.float()),
            torch.einsum("hqk,qhw->khw", by_score, query.float()),
            torch.einsum("hqk,qhw->khw", weights, grad.float()),
        ]
        return torch.stack(grads).to(query.dtype).contiguous()


def _scores(query: Tensor, key: Tensor, ranges: Tensor) -> Tensor:
    frames = torch.arange(len(query), device=query.device)
    is_seen = (ranges[0, :, None] <= frames) & (frames < ranges[1, :, None])
    scores = torch.einsum("qhw,khw->hqk", query.float(), key.float()) * query.shape[2] ** -0.5
    return scores.where(is_seen, -torch.inf)
