import numpy as np
import pytest

from mctrain.errors import UserError
from mctrain.mixing.config import BatchConfig
from mctrain.mixing.summary import summarize
from tests.mixing.planning import batches, durations, make_planner, uses

A = "128=64:128,256/256=32,64"


@pytest.mark.parametrize(
    ("rules", "example_size", "waiting", "minibatches", "discarded"),
    [
        ("256", 50, 511, [256], 255),
        ("16:32,64", 50, 63, [32, 31], 0),
        ("16:32,64", 50, 79, [64], 15),
        (A, 150, 200, [128, 72], 0),
        (A, 192, 128, [128], 0),
        ("256=32,64/128=64:128,256", 192, 128, [64, 64], 0),
        (A, 193, 128, [64, 64], 0),
        (A, 1000, 63, [32], 31),
    ],
)
def test_kaldis_choices(rules, example_size, waiting, minibatches, discarded):
    planner = make_planner(
        [np.full(waiting, example_size / 100)], size_rules=rules, max_seconds=900
    )
    plan = planner.plan(0)
    assert sorted(map(len, batches(plan)), reverse=True) == minibatches
    assert summarize(planner, plan).merging.discarded == discarded


@pytest.mark.parametrize(
    "rules",
    [
        "",
        "1,,2",
        "32/128=4",
        "128=4/",
        "128=4/128=8",
        "0",
        "0=4",
        "-3",
        "8:4",
        "64-128",
        "1:2:3",
        "1=2=3",
    ],
)
def test_what_kaldi_refuses_is_refused(rules):
    with pytest.raises(UserError, match="size_rules"):
        BatchConfig(size_rules=rules)


def test_sizes_past_max_seconds_are_struck():
    planner = make_planner([np.full(100, 2.0)], size_rules="4,16:32,64", max_seconds=50)
    assert [len(batch) for batch in batches(planner.plan(0))] == [25] * 4


def test_padding_never_moves_an_example_to_another_rule():
    planner = make_planner([np.repeat([1.92, 1.93], 8)], size_rules="128=8/256=4")
    shapes = sorted((batch.frames.max(), len(batch)) for batch in batches(planner.plan(0)))
    assert shapes == [(192, 8), (193, 4), (193, 4)]


@pytest.mark.parametrize(("waiting", "ranks"), [(15, 1), (16, 2)])
def test_a_plan_with_no_batch_is_an_error(waiting, ranks):
    with pytest.raises(UserError, match="no batch"):
        make_planner([np.full(waiting, 0.5)], size_rules="16:32,64").plan(0, ranks)


@pytest.mark.parametrize("mode", ["mixed", "per_corpus"])
def test_a_run_has_few_shapes_and_discards_other_cuts_each_epoch(mode):
    corpora = [durations(700, 1, 12), durations(900, 0.5, 3)]
    planner = make_planner(corpora, None, (0.9, 1.1), mix={"batches": mode}, size_rules="4,16")
    shapes, discarded = set(), []
    for epoch in range(6):
        plan = planner.plan(epoch, ranks=3)
        for step in range(plan.steps):
            for rank in range(3):
                batch, frames = plan.batch(step, rank), plan.padded_frames(step, rank)
                assert frames / 1.2 <= batch.frames.min() <= batch.frames.max() <= frames
                assert len(batch) * frames <= 100 * 100
                shapes.add((len(batch), frames))
        discarded.append(set(np.flatnonzero(np.concatenate(uses(planner, plan)) == 0)))
        summary = summarize(planner, plan)
        assert summary.merging.discarded == len(discarded[-1])
        assert [corpus.passes for corpus in summary.corpora.values()] == [1, 1]
    assert {size for size, _ in shapes} == {4, 16}
    assert len({frames for _, frames in shapes}) <= 19
    assert not set.intersection(*discarded)


def test_cuts_whose_every_size_is_struck_do_not_upset_the_shares():
    corpora = [np.repeat([1.0, 9.0], 320), np.full(640, 1.0)]
    planner = make_planner(corpora, [1, 1], size_rules="32", max_seconds=50)
    summary = summarize(planner, planner.plan(0)).corpora["a"]
    assert summary.filtered == {"too large for any size in batch.size_rules": 320}
    assert summary.share_got == 0.5
