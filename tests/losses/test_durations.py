"""TDT, and the losses that need only a joiner, beside path enumeration and transformers."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mctrain.kernels import cpu
from mctrain.lattice import transducer_paths
from mctrain.losses import any_joiner, rnnt_loss, tdt_loss, transducer_loss

DURATIONS = [(0, 1, 2, 3, 4), (1, 2), (0, 1), (0, 1, 3)]


class Case:
    """Utterances of some (T,U), with NaN in the padding."""

    def __init__(self, shapes, durations, device="cpu", vocabulary=20, activation="relu", scale=1):
        torch.manual_seed(0)
        frames, tokens = torch.tensor(shapes).T
        self.labels = torch.randint(1, 6, (len(shapes), max(tokens))), frames, tokens
        self.sides = [
            (scale * torch.randn(len(shapes), max(lengths), 8, dtype=torch.float64))
            .masked_fill((torch.arange(max(lengths)) >= lengths[:, None])[..., None], torch.nan)
            .to(device)
            .requires_grad_()
            for lengths in (frames, tokens + 1)
        ]
        sizes = [vocabulary, len(durations)] if durations else [vocabulary]
        self.layers = nn.ModuleList(nn.Linear(8, n) for n in sizes).to(device, torch.float64)
        self.durations, self.activation = durations, activation

    def logits(self):
        encoder_out, predictor_out = (x.nan_to_num() for x in self.sides)
        hidden = getattr(torch, self.activation)(encoder_out[:, :, None] + predictor_out[:, None])
        return [layer(hidden) for layer in self.layers]

    def fused(self, **options):
        layers = dict(zip(("joiner", "duration_joiner"), self.layers, strict=False))
        options |= {"activation": self.activation, "durations": self.durations}
        return transducer_loss(*self.sides, *self.labels, **layers, **options)

    def paths(self, b, sigma=0.0, kept=None):
        """Each path's score, and its tokens' frames and durations."""
        tokens, durations = (x[b].log_softmax(-1) for x in self.logits())
        text, frames, length = (x[b].tolist() for x in self.labels)

        def walk(t, u, score, emitted):
            if kept is not None and not kept[b, t, u]:
                return
            for k, move in enumerate(self.durations):
                drawn = score + durations[t, u, k] - sigma
                if move and (t + move, u) == (frames, length):
                    yield drawn + tokens[t, u, 0], emitted
                if move and t + move < frames:
                    yield from walk(t + move, u, drawn + tokens[t, u, 0], emitted)
                if u < length and t + move < frames:
                    longer = [*emitted, (t, move)]
                    yield from walk(t + move, u + 1, drawn + tokens[t, u, text[u]], longer)

        return list(walk(0, 0, 0, []))

    def enumerated(self, **options):
        rows = range(len(self.sides[0]))
        scores = (torch.stack([score for score, _ in self.paths(b, **options)]) for b in rows)
        return -torch.stack([x.logsumexp(0) for x in scores])

    def with_gradients(self, losses):
        weights = torch.arange(1, len(losses) + 1, device=losses.device)
        leaves = [*self.sides, *self.layers.parameters()]
        return [losses.double(), *torch.autograd.grad((losses * weights).sum(), leaves)]


@pytest.mark.parametrize("durations", DURATIONS[:2])
def test_values_and_gradients_are_those_of_all_paths(device, durations):
    case = Case([(5, 2), (3, 0), (4, 3), (1, 0)], durations, device)
    expected = case.with_gradients(case.enumerated(sigma=0.05))
    from_logits = tdt_loss(*case.logits(), *case.labels, durations=durations, sigma=0.05)
    assert_close(case.with_gradients(from_logits), expected)
    assert_close(case.with_gradients(case.fused(sigma=0.05).losses), expected)


@pytest.mark.parametrize("durations", DURATIONS)
def test_values_and_gradients_are_those_of_transformers(durations, monkeypatch):
    theirs = pytest.importorskip("transformers.loss.loss_tdt").tdt_loss
    monkeypatch.setattr(any_joiner, "_FEWEST_BLOCK_CELLS", 64)
    monkeypatch.setattr(cpu, "GROUP_ELEMENTS", 1)
    case = Case([(30, 9), (17, 4), (12, 7)], durations, activation="tanh")
    case.layers.float()
    case.sides = [x.detach().float().requires_grad_() for x in case.sides]
    losses = theirs(*case.logits(), *case.labels, 0, list(durations), 0.02, "none")
    ours = case.with_gradients(case.fused(sigma=0.02).losses)
    if 0 not in durations:  # transformers' gradients are NaN where a node cannot be reached
        ours = ours[:1]
    assert_close(ours, case.with_gradients(losses)[: len(ours)], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("variant", ["regular", "modified", "constrained"])
def test_without_durations_it_is_the_rnnt_loss(device, variant):
    case, rules = Case([(6, 3), (4, 1)], (), device), {"variant": variant, "delay_penalty": 0.1}
    expected = case.with_gradients(rnnt_loss(*case.logits(), *case.labels, **rules))
    assert_close(case.with_gradients(case.fused(**rules).losses), expected)


def test_the_pruned_loss_sums_the_paths_through_its_cells(device):
    case = Case([(6, 3), (4, 2)], (0, 1, 2), device)
    result = case.fused(band=2)
    kept = result.arcs[0].isfinite()
    assert kept.sum((1, 2)).tolist() == [12, 8]
    assert_close(
        case.with_gradients(result.losses), case.with_gradients(case.enumerated(kept=kept))
    )


@pytest.mark.parametrize(
    ("durations", "variant"),
    [*((x, "regular") for x in [*DURATIONS, ()]), ((), "modified"), ((), "constrained")],
)
def test_the_narrowest_band_holds_a_path_and_a_wider_one_loses_less(durations, variant):
    case = Case([(60, 25), (21, 20), (9, 0), (40, 3)], durations, vocabulary=60, scale=4)
    narrow, wide, exact = (case.fused(band=x, variant=variant).losses for x in (2, 8, None))
    assert narrow.isfinite().all()
    assert (narrow >= wide - 1e-9).all()
    assert (wide >= exact - 1e-9).all()
    assert narrow[0] > exact[0]


def test_the_cells_follow_the_paths_of_a_sharp_model():
    case = Case([(80, 30)], DURATIONS[0], vocabulary=100, scale=10)
    with torch.no_grad():
        case.layers[0].bias[6:] = -100  # it has learnt which tokens are spoken
    assert_close(case.fused(band=4).losses, case.fused().losses, rtol=1e-4, atol=0)


def test_an_utterance_with_no_path_has_an_infinite_loss_and_no_gradient(device):
    case = Case([(3, 3), (4, 2)], (1, 2), device)
    losses = case.fused().losses
    assert losses.isposinf().tolist() == [True, False]
    _, encoder_grad, *others = case.with_gradients(losses)
    assert not encoder_grad[0].any()
    assert all(x.isfinite().all() for x in (encoder_grad, *others))


@pytest.mark.parametrize("band", [None, 2])
def test_nan_in_an_utterance_reaches_its_loss_alone(device, band):
    case = Case([(5, 3), (4, 2)], (0, 1, 2), device)
    case.sides[0].data[0, 0] = torch.nan
    assert case.fused(band=band).losses.isnan().tolist() == [True, False]


def test_the_best_path_is_the_best_of_all_paths(device):
    case = Case([(6, 2), (5, 3)], (0, 1, 3), device, scale=3)
    paths = transducer_paths(case.fused().arcs, None, *case.labels[1:], durations=case.durations)
    for b, path in enumerate(paths):
        score, emitted = max(case.paths(b), key=lambda pair: pair[0])
        assert path.score == pytest.approx(score.item())
        assert path.frames.tolist() == [t for t, _ in emitted]
        assert path.last_frames.tolist() == [t + max(move, 1) - 1 for t, move in emitted]


def test_a_pruned_step_never_waits_for_the_device():
    counting = pytest.importorskip("tests.kernels.counting").counting
    case = Case([(9, 4), (5, 3)], DURATIONS[0], "meta")
    with counting() as counts:
        case.fused(band=2).losses.sum().backward()
    assert "_duration_backward" in counts.launches
    assert not counts.waits


@pytest.mark.parametrize(
    ("durations", "options", "message"),
    [
        ((1, 0), {}, "durations must be rising"),
        ((0,), {}, "not only 0"),
        ((0, 1), {"sigma": -1}, "sigma must be 0 or more"),
        ((), {"sigma": 1}, "sigma needs durations"),
        ((0, 1), {"variant": "modified"}, "variant, with durations"),
        ((0, 1), {"band": 0}, "band"),
    ],
)
def test_bad_arguments_are_named(durations, options, message):
    with pytest.raises(ValueError, match=message):
        Case([(3, 1)], durations).fused(**options)
