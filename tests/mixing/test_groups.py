import json

import numpy as np
import pytest

from mctrain.config.compose import load_config
from mctrain.errors import UserError
from mctrain.mixing.groups import GroupConfig, Groups
from mctrain.mixing.planner import Planner
from tests.mixing.planning import durations, make_planner, seconds_by_corpus

OF_CORPUS = {"a": "read", "b": "read", "c": "speech"}


def shares(weights, read, speech, epoch=0, temperature=1):
    groups = Groups(
        {"read": GroupConfig(**read, group="speech"), "speech": GroupConfig(**speech)}, OF_CORPUS
    )
    table = groups.shares(
        dict(zip("abcd", weights, strict=True)), np.array([1, 9, 30, 10]), temperature
    )
    return table[epoch].tolist()


@pytest.mark.parametrize(
    ("weights", "read", "speech", "expected"),
    [
        ([1, 3, 1, 1], {"weight": 1}, {"weight": 4}, [0.1, 0.3, 0.4, 0.2]),
        ([1, 9, 1, 1], {"weight": 1, "temperature": 2}, {"weight": 4}, [0.1, 0.3, 0.4, 0.2]),
        ([None] * 4, {}, {}, [0.02, 0.18, 0.6, 0.2]),
        ([None, None, None, 1], {"temperature": 2}, {"weight": 1}, [1 / 32, 3 / 32, 3 / 8, 0.5]),
        ([0, 0, 1, 1], {"weight": 5}, {"weight": 1}, [0, 0, 0.5, 0.5]),
        ([1, 1, 1, 1], {"weight": 1}, {"weight": 0}, [0, 0, 0, 1]),
    ],
)
def test_weights_count_within_their_group(weights, read, speech, expected):
    assert shares(weights, read, speech) == pytest.approx(expected)


def test_a_group_may_have_a_schedule_and_the_mix_a_temperature():
    got = shares([1] * 4, {"weight": 1}, {"weight": {0: 0, 2: 18}}, epoch=1, temperature=2)
    assert got == pytest.approx([3 / 16, 3 / 16, 3 / 8, 1 / 4])


def test_an_epoch_holds_the_shares_of_the_tree():
    flat = make_planner([durations(2000, 1, 3 * n + 2) for n in range(4)])
    groups = Groups({"read": GroupConfig(1, group="speech"), "speech": GroupConfig(4)}, OF_CORPUS)
    planner = Planner(flat.pools, [1, 3, 1, 1], flat.config, flat.limits, 0, groups)
    seconds = seconds_by_corpus(planner, planner.plan(0))
    assert seconds / seconds.sum() == pytest.approx([0.1, 0.3, 0.4, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("corpora.digits.group=raed groups.read.temperature=2", "Did you mean read"),
        ("groups.read.temperature=2", "groups.read has no member"),
        ("corpora.digits.group=a groups.a.group=b groups.b.group=a", "inside itself"),
        ("corpora.digits.group=a groups.a.weight=1", "corpora.commands.weight is missing"),
        ("corpora.digits.group=a groups.a.temperature=0", "groups.a.temperature"),
        ("corpora.digits.group=a groups.a.weight=-1 corpora.commands.weight=1", "groups.a.weight"),
    ],
)
def test_a_tree_that_makes_no_sense_is_refused(tiny, settings, message):
    with pytest.raises(UserError, match=message):
        load_config([*tiny, *settings.split()])


def test_plan_shows_the_tree(run, tiny):
    tree = "corpora.digits.group=b", "groups.b.group=a", "corpora.commands.weight=3"
    printed = run("plan", *tiny, *tree, "groups.a.weight=1").out
    rows = [line for line in printed.splitlines() if line.count("%") > 1 and "steps" not in line]
    assert [row[2:].rstrip()[:12].rstrip() for row in rows] == [
        "a/",
        "  b/",
        "    digits",
        "commands",
    ]
    assert ["25.0%" in row for row in rows] == [True, True, True, False]
    report = json.loads(run("plan", *tiny, *tree, "groups.a.weight=0", "--json").out)
    assert (list(report["corpora"]), report["groups"]) == (["commands"], {})
