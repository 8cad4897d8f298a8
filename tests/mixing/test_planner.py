from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mctrain.errors import UserError
from mctrain.mixing.config import BatchConfig
from mctrain.mixing.limits import Limits
from mctrain.mixing.pool import Columns, Pool
from mctrain.mixing.summary import summarize
from tests.mixing.planning import batches, durations, encoder_frames, make_planner, uses

SPEEDS = (0.9, 1.0, 1.1)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@st.composite
def planners(draw, min_cuts=1, max_cuts=300):
    count = draw(st.integers(1, 4))
    seed = draw(st.integers(0, 1000))
    lows = [draw(st.sampled_from([0.3, 2, 8])) for _ in range(count)]
    corpora = [durations(draw(st.integers(min_cuts, max_cuts)), low, 2 * low, seed) for low in lows]
    weight = st.floats(0.2, 1) | st.fixed_dictionaries({0: st.floats(0.2, 1), 3: st.floats(0.2, 1)})
    return make_planner(
        corpora,
        draw(st.none() | st.lists(weight, min_size=count, max_size=count)),
        draw(st.sampled_from([(1.0,), SPEEDS])),
        seed,
        mix={
            "unit": draw(st.sampled_from(["seconds", "cuts"])),
            "until": draw(st.sampled_from(["total", "first"])),
            "batches": draw(st.sampled_from(["mixed", "per_corpus"])),
        },
        max_seconds=draw(st.sampled_from([20, 63.7, 200])),
        max_tokens=draw(st.sampled_from([None, 150])),
        max_lattice=draw(st.sampled_from([None, 50_000])),
    )


def members(batch):
    return list(zip(batch.corpus.tolist(), batch.row.tolist(), strict=True))


@seeded
@given(planners(), st.integers(1, 5))
def test_cuts_of_a_corpus_are_used_equally_often_at_each_epochs_end(planner, ranks):
    totals = [0] * len(planner.pools)
    for epoch in range(5):
        for corpus, counts in enumerate(uses(planner, planner.plan(epoch, ranks))):
            totals[corpus] += counts
            assert np.ptp(totals[corpus]) <= 1


@seeded
@given(planners(), st.integers(1, 5))
def test_limits_are_hard_after_speed_perturbation(planner, ranks):
    limits = planner.limits.config
    for batch in filter(len, batches(planner.plan(1, ranks))):
        columns = [planner.pools[corpus].columns for corpus in batch.corpus]
        recorded = np.array([c.seconds[row] for c, row in zip(columns, batch.row, strict=True)])
        longest = (recorded / np.array(planner.speeds)[batch.speed]).max()
        tokens = max(c.tokens[row] for c, row in zip(columns, batch.row, strict=True))
        assert len(batch) * longest <= limits.max_seconds
        assert len(batch) * tokens <= (limits.max_tokens or np.inf)
        assert len(batch) * tokens * encoder_frames(longest) <= (limits.max_lattice or np.inf)


@seeded
@given(planners(), st.integers(2, 8))
def test_ranks_are_levelled_without_dropping_or_doubling(planner, ranks):
    alone, shared = batches(planner.plan(2)), batches(planner.plan(2, ranks))
    assert Counter(m for b in shared for m in members(b)) == Counter(
        m for b in alone for m in members(b)
    )
    for corpus in range(len(planner.pools)) if planner.config.batches == "per_corpus" else ():
        for step in range(0, len(shared), ranks):
            held = np.concatenate([batch.corpus for batch in shared[step : step + ranks]])
            assert (held == corpus).all() or (held != corpus).all()
    if planner.config.batches == "mixed" and not all(map(len, shared)):
        assert max(map(len, shared)) == 1  # a rank idles only if there was nothing left to split


@seeded
@given(planners(min_cuts=500, max_cuts=3000), st.sampled_from([1, 1, 4]))
def test_shares_hold_in_every_tenth(planner, ranks):
    plan = planner.plan(4, ranks)
    amounts = np.zeros((plan.steps, len(planner.pools)))
    for number, batch in enumerate(batches(plan)):
        sizes = batch.seconds if planner.config.unit == "seconds" else 1
        np.add.at(amounts[number // ranks], batch.corpus, sizes)
    for tenth in np.array_split(amounts, 10):
        error = np.abs(tenth.sum(axis=0) - planner.quotas.shares(4) * tenth.sum()).max()
        assert error <= max(0.01 * tenth.sum(), 2 * amounts.sum(axis=1).max())


def test_a_plan_depends_on_the_seed_and_the_epoch_alone():
    def plan(seed, epoch, warm_up=()):
        planner = make_planner([durations(200, 1, 9), durations(90, 2, 4)], [1, 2], SPEEDS, seed)
        for earlier in warm_up:
            planner.plan(earlier)
        return [(members(batch), batch.speed.tolist()) for batch in batches(planner.plan(epoch))]

    assert plan(0, 3) == plan(0, 3, warm_up=range(5))
    assert plan(0, 3) != plan(1, 3)


def test_who_shares_a_batch_changes_each_epoch():
    planner = make_planner([durations(500, 1, 9)])
    first, second = ({frozenset(members(b)) for b in batches(planner.plan(e))} for e in (0, 1))
    assert not first & second


@pytest.mark.parametrize("ranks", [1, 4])
def test_padding_is_slight_and_a_steps_batches_are_alike(ranks):
    corpora = [durations(6000, 8, 17), durations(14000, 1, 8)]
    planner = make_planner(corpora, [1, 1], SPEEDS, max_seconds=200)
    plan = planner.plan(0, ranks)
    longest = np.array([batch.frames.max() for batch in batches(plan)])
    padded = longest @ [len(batch) for batch in batches(plan)]
    padding = 1 - sum(batch.frames.sum() for batch in batches(plan)) / padded
    assert padding < 0.02
    assert summarize(planner, plan).padding == pytest.approx(padding)
    by_step = longest.reshape(-1, ranks)
    assert np.mean(by_step.min(axis=1) / by_step.max(axis=1)) > 0.97


@pytest.mark.parametrize("speeds", [(1.0,), SPEEDS])
def test_copies_of_a_cut_go_to_different_batches_all_over_the_epoch(speeds):
    planner = make_planner([durations(50, 1, 15), durations(2250, 1, 15)], [1, 1], speeds)
    plan = planner.plan(0)
    steps = defaultdict(list)
    for step, batch in enumerate(batches(plan)):
        for row in batch.row[batch.corpus == 0]:
            steps[row].append(step)
    for places in steps.values():
        assert len(places) == len(set(places)) >= 20
        assert np.diff([0, *places, plan.steps]).max() < plan.steps / 3


def test_cuts_are_filtered_at_their_worst_speed_and_counted_once():
    seconds = np.array([4.0, 4.0, 4.0, 120, 15, 0.03, 19, 3])
    tokens = np.array([90, 100, 100, 9, 2000, 1, 9, 0], np.int32)
    perturbable = np.array([1, 1, 0, 1, 1, 1, 1, 1], bool)
    limits = Limits(BatchConfig(max_seconds=20), SPEEDS, encoder_frames)
    pool = Pool.screen("a", Columns(seconds, tokens, tokens, perturbable), np.arange(8), limits)
    assert pool.rows.tolist() == [0, 2]
    assert pool.filtered == {
        "empty text": 1,
        "under batch.min_cut_seconds": 1,
        "over batch.max_cut_seconds": 1,
        "too few frames for its text": 2,
        "too large for a batch": 1,
    }


def test_a_corpus_with_nothing_left_says_why():
    with pytest.raises(UserError, match=r"corpus a .*\(3 over batch.max_cut_seconds\)"):
        make_planner([np.full(3, 120.0)])


def test_each_corpus_is_screened_and_drawn_at_its_own_speeds():
    seconds = durations(300, 1, 9.5)
    planner = make_planner([seconds] * 2, speeds={"a": [1.0], "b": [0.8, 1.25]}, max_seconds=10)
    assert [len(pool.rows) for pool in planner.pools] == [300, (seconds <= 8).sum()]
    draws = planner.plan(0).draws
    factors = np.array(planner.speeds)[draws.speed]
    assert [set(factors[draws.corpus == n]) for n in (0, 1)] == [{1.0}, {0.8, 1.25}]
    assert np.abs(draws.frames - 100 * draws.seconds / factors).max() < 1.01
