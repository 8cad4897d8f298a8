import math
from dataclasses import replace

import pytest
import torch
from torchaudio.functional import rnnt_loss

from mctrain.config.compose import load_config
from mctrain.config.loss import LossConfig
from mctrain.data.batch import Request
from mctrain.training.datamodule import MixDataModule
from mctrain.training.module import MultiCorpusModule
from mctrain.training.objectives import Term, weighted_sum
from mctrain.training.optim import Cosine, MuonAdamW, Noam, WarmupStableDecay


def build(overrides):
    """A module, and a function from (corpus number, row) pairs to a batch."""
    data = MixDataModule(config := load_config(overrides))
    corpora = data.prepared.corpora

    def batch(*places):
        cuts = [corpora[c].utterances(corpora[c].rows[[r]])[0] for c, r in places]
        return data.dataset[Request(cuts)]

    return MultiCorpusModule.from_config(config, data), batch


def test_each_row_gets_its_own_heads_loss(tiny):
    module, batch = build([*tiny, "loss.band=100", "loss.variant=regular"])
    places = [(0, 0), (1, 1), (0, 2), (1, 3)]
    expected = {"digits": 0, "commands": 0}
    for one in map(batch, places):
        head = module.model.head(one.origins[0]).output()
        encoded, frames = module.model(one.inputs, one.input_lengths)
        predicted = head.predictor(head.predictor.contexts(one.targets))
        logits = head.join(
            head.encoder_projection(encoded)[:, : frames[0], None], predicted[:, None]
        )
        expected[one.origins[0]] += rnnt_loss(
            logits, one.targets.int(), frames.int(), one.target_lengths.int(), blank=0
        )
    losses = module.training_step(batch(*places))["losses"]
    torch.testing.assert_close({part.head: part.terms[0].losses.sum() for part in losses}, expected)


@pytest.mark.parametrize(
    ("overrides", "places"), [([], [(0, 0)]), (["heads.commands.weight=0"], [(0, 0), (1, 0)])]
)
def test_a_head_without_rows_or_weight_does_not_move(tiny, overrides, places):
    module, batch = build([*tiny, *overrides])
    optimizer = module.configure_optimizers()["optimizer"]
    for rows in ([(0, 0), (1, 0)], places):  # the first step builds up momentum
        before = [[p.clone() for p in head.parameters()] for head in module.model.heads]
        optimizer.zero_grad()
        module.training_step(batch(*rows))["loss"].backward()
        optimizer.step()
    for head, old in zip(module.model.heads, before, strict=True):
        unchanged = set(map(torch.equal, head.parameters(), old))
        assert unchanged == {head.name == "commands"}


def test_a_heads_weight_scales_its_loss(tiny):
    plain, tripled = (build([*tiny, f"heads.digits.weight={w}"]) for w in (1, 3))
    losses = [module.training_step(batch((0, 0)))["loss"] for module, batch in (plain, tripled)]
    torch.testing.assert_close(3 * losses[0], losses[1])


def test_an_empty_transcript_has_the_loss_of_all_blanks(tiny):
    module, batch = build(tiny)
    one = batch((0, 0))
    one = replace(one, targets=one.targets[:, :0], target_lengths=torch.tensor([0]))
    head = module.model.head("digits").output()
    encoded, frames = module.model(one.inputs, one.input_lengths)
    logits = head.join(
        head.encoder_projection(encoded[0, : frames[0]]), head.predictor(torch.tensor([-1, 0]))
    )
    [losses] = module.losses(one, module.encode(one), 0)
    torch.testing.assert_close(losses.terms[0].losses[0], -logits.log_softmax(-1)[:, 0].sum())


def test_a_term_of_weight_zero_and_a_row_with_no_path_are_left_out():
    terms = [Term("a", torch.tensor([math.nan]), 0), Term("b", torch.tensor([3.0, math.inf]), 2)]
    assert weighted_sum(terms) == 6


def test_the_loss_warms_up():
    config = LossConfig(warmup_steps=100)
    assert config.weights(0) == {"simple": 1, "pruned": 0.1}
    assert config.weights(50) == pytest.approx({"simple": 0.75, "pruned": 0.55})
    assert config.weights(900) == {"simple": 0.5, "pruned": 1}


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (WarmupStableDecay, {4: 0.5, 30: 1, 75: 0.5, 100: 0}),
        (Cosine, {0: 0.1, 50: 0.5, 100: 0}),
        (Noam, {4: 0.5, 9: 1, 39: 0.5}),
    ],
)
def test_the_learning_rate_rises_and_falls(schedule, rates):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = schedule(optimizer, warmup_steps=10)
    for step, rate in rates.items():
        scheduler.seek(step, step / 100)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)


def test_the_optimiser_is_torchs_muon_and_adamw():
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(24, 8), (24, 8), (8, 16), (8,)]]
    ours, theirs = ([start.clone().requires_grad_() for start in starts] for _ in range(2))
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        MuonAdamW([{"params": ours[:3], "muon": True}, {"params": ours[3:]}], **settings),
        torch.optim.Muon(theirs[:3], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[3:], **settings),
    ]
    for _ in range(5):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, first, second in zip(starts, ours, theirs, strict=True):
        assert (first - second).norm() < 0.03 * (second - start).norm()
