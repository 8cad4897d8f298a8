"""Large corpora, and the promises that their plans share with ordinary ones."""

import hashlib

import numpy as np
import pytest

from mctrain.mixing import cycles
from mctrain.mixing import planner as planning
from mctrain.mixing.columns import Joined
from mctrain.mixing.summary import summarize
from tests.mixing.planning import durations, make_planner


def batches(plans, first_step=0):
    steps = ((plan, step) for plan in plans for step in plan.steps_from(first_step))
    return [[plan.batch(step, rank) for rank in range(plan.ranks)] for plan, step in steps]


def listed(steps):
    return [[(b.corpus.tolist(), b.row.tolist(), b.speed.tolist()) for b in s] for s in steps]


def ordinary(unit):
    corpora = [durations(3000, 1, 20), durations(500, 2.5, 4)]
    return make_planner(corpora, [1, 2], (0.9, 1.0, 1.1), 3, {"unit": unit}, max_seconds=120)


@pytest.mark.parametrize(
    ("unit", "digest"), [("seconds", "9fa6cbc79ff08664"), ("cuts", "aa39c34468b1c9df")]
)
def test_an_ordinary_plan_is_that_of_0_2_0(unit, digest):
    steps = listed(batches(ordinary(unit).plans(5, 2)))
    assert hashlib.sha256(repr(steps).encode()).hexdigest()[:16] == digest


@pytest.mark.parametrize("unit", ["seconds", "cuts"])
def test_a_large_epoch_keeps_its_shares_and_coverage_and_resumes_anywhere(monkeypatch, unit):
    monkeypatch.setattr(planning, "_ORDINARY_CUTS", 5000)
    monkeypatch.setattr(planning, "_SECTION_CUTS", 2500)
    monkeypatch.setattr(cycles, "BLOCK", 300)
    corpora = [np.sort(durations(9001, 1, 9)), durations(1003, 0.5, 4)]

    def make():
        return make_planner(corpora, [3, 1], (0.9, 1.1), mix={"unit": unit}, max_seconds=60)

    planner, uses = make(), [np.zeros(len(corpus), int) for corpus in corpora]
    for epoch in range(3):
        plans = list(planner.plans(epoch, 2))
        steps, amounts = batches(plans), []
        assert len(plans) > 3
        for step in steps:
            corpus, row, seconds = (
                np.concatenate([getattr(b, k) for b in step]) for k in ("corpus", "row", "seconds")
            )
            amounts.append(np.bincount(corpus, seconds if unit == "seconds" else None, 2))
            for number, counts in enumerate(uses):
                np.add.at(counts, row[corpus == number], 1)
        assert all(np.ptp(counts) <= 1 for counts in uses)
        total = np.sum(amounts, axis=0)
        assert total[0] / total.sum() == pytest.approx(0.75, abs=2e-4)
        for tenth in np.array_split(np.array(amounts), 10):
            promise = max(0.01 * tenth.sum(), 2 * np.sum(amounts, axis=1).max())
            assert abs(tenth[:, 0].sum() - 0.75 * tenth.sum()) <= promise
    done = [plan.epoch_done(step) for plan in plans for step in plan.steps_from()]
    assert done == pytest.approx(np.arange(len(steps)) / len(steps), abs=0.02)
    assert summarize(planner, plans).steps == len(steps)
    for step in (1, plans[2].first_step - 1, plans[2].first_step, len(steps) - 1, len(steps)):
        assert listed(batches(make().plans(2, 2, step), step)) == listed(steps[step:])


@pytest.mark.parametrize("speeds", [(1.0,), (0.9, 1.0, 1.1)])
def test_batches_fill_the_packed_length_at_the_benchmarks_scale(speeds):
    rng = np.random.default_rng(0)
    long = rng.normal(12.5, 3.5, 60_000).clip(1, 25).round(2)
    short = rng.gamma(2.5, 1.72, 140_000).clip(0.5, 20).round(2)
    planner = make_planner([long, short], [1, 1], speeds, max_seconds=600)
    assert summarize(planner, planner.plan(0)).packed_fill >= 0.97


def test_joined_columns_read_as_one_array():
    rng = np.random.default_rng(0)
    parts = [rng.random(size) for size in (5, 1, 40)]
    for rows in (rng.integers(46, size=99), np.array([5]), np.arange(6, 46), np.arange(0)):
        assert Joined(parts)[rows].tolist() == np.concatenate(parts)[rows].tolist()
