import math

import numpy as np
import pytest

from mctrain.errors import UserError
from mctrain.mixing.config import MixConfig
from mctrain.mixing.quotas import check_weights
from tests.mixing.planning import durations, make_planner, seconds_by_corpus, uses

LONG, SHORT = durations(300, 8, 16), durations(900, 1, 3)
ONE_CUT = 16


def epoch_seconds(epoch=0, **settings):
    planner = make_planner([LONG, SHORT], **settings)
    return seconds_by_corpus(planner, planner.plan(epoch))


@pytest.mark.parametrize("unit", ["seconds", "cuts"])
def test_without_weights_all_corpora_run_out_together(unit):
    planner = make_planner([LONG, SHORT], mix={"unit": unit})
    for epoch in (0, 7):
        assert all((counts == 1).all() for counts in uses(planner, planner.plan(epoch)))


@pytest.mark.parametrize(
    ("mix", "total"),
    [
        ({"until": "total"}, LONG.sum() + SHORT.sum()),
        ({"until": "first"}, SHORT.sum() / 0.75),
        ({"until": "a"}, LONG.sum() / 0.25),
        ({"until": "a", "epoch_hours": 0.5}, 1800),
    ],
)
def test_an_epoch_ends_as_asked_with_exact_shares(mix, total):
    got = epoch_seconds(3, weights=[1, 3], mix=mix)
    np.testing.assert_allclose(got, [0.25 * total, 0.75 * total], atol=ONE_CUT)


def test_the_named_corpus_is_seen_exactly_once_in_any_epoch():
    planner = make_planner([LONG, SHORT], [0.3, 0.7], mix={"until": "a"})
    for epoch in (0, 1, 999_999):
        assert (uses(planner, planner.plan(epoch))[0] == 1).all()


def test_hours_and_shares_of_cuts_go_together():
    planner = make_planner([LONG, SHORT], [1, 1], mix={"unit": "cuts", "epoch_hours": 2})
    plan = planner.plan(0)
    long, short = (counts.sum() for counts in uses(planner, plan))
    assert long == short
    assert seconds_by_corpus(planner, plan).sum() == pytest.approx(7200, rel=0.01)


def test_temperature_flattens_the_shares():
    long, short = epoch_seconds(mix={"temperature": 2})
    assert long / short == pytest.approx(math.sqrt(LONG.sum() / SHORT.sum()), rel=0.005)


@pytest.mark.parametrize(("epoch", "share"), [(0, 0), (2, 0), (4, 0.5), (6, 2 / 3), (500, 2 / 3)])
def test_a_schedule_runs_in_straight_lines_and_then_stays(epoch, share):
    long, short = epoch_seconds(epoch, weights=[{6: 2, 2: 0}, 1])
    assert long / (long + short) == pytest.approx(share, abs=0.004)


def test_a_large_corpus_of_small_weight_is_all_seen_before_any_repeats():
    planner = make_planner([LONG, SHORT], [0.2, 0.8], mix={"until": "first"})
    seen = sum(uses(planner, planner.plan(epoch))[0] for epoch in range(7))
    assert seen.max() == 1
    assert seen.mean() == pytest.approx(7 * SHORT.sum() / 4 / LONG.sum(), abs=0.02)


@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.1, 0.9), (0.9, 0.1)])
def test_fairseqs_own_test(weights):
    planner = make_planner(
        [durations(2500, 1, 2), durations(2500, 5, 9)], weights, mix={"unit": "cuts"}
    )
    counts = uses(planner, planner.plan(1))
    assert [c.sum() for c in counts] == [round(5000 * weight) for weight in weights]
    assert [np.count_nonzero(c) for c in counts] == [min(2500, round(5000 * w)) for w in weights]


@pytest.mark.parametrize(
    ("weights", "until", "message"),
    [
        ((-1, 1), "total", "corpora.a.weight"),
        ((1, math.nan), "total", "corpora.b.weight"),
        ((1, math.inf), "total", "corpora.b.weight"),
        ((1, {-1: 1}), "total", "corpora.b.weight"),
        ((1, {}), "total", "corpora.b.weight"),
        ((0, 0), "total", "every corpus has weight 0"),
        ((0, {0: 1, 5: 0}), "total", "in epoch 5"),
        ((1, None), "total", "corpora.b.weight is missing"),
        ((0, 1), "a", "corpora.a.weight must stay above 0"),
        ((1, 1), "totl", "Did you mean total"),
    ],
)
def test_weights_from_which_no_mix_follows_are_refused(weights, until, message):
    with pytest.raises(UserError, match=message):
        check_weights(dict(zip("ab", weights, strict=True)), MixConfig(until=until))


@pytest.mark.parametrize("hours", [1e-9, 1e12])
def test_an_empty_or_endless_epoch_is_refused(hours):
    with pytest.raises(UserError, match="epoch 0 would hold"):
        epoch_seconds(mix={"epoch_hours": hours})
