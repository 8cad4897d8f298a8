import pytest

from mctrain.cli.compose import compose_config
from mctrain.training.length import limits
from mctrain.training.setup import Setup


def test_without_a_limit_a_run_has_40_epochs_or_enough_for_its_warm_ups(tiny):
    small = Setup.prepare(compose_config(tiny)).planner
    steps = small.plan(0).steps
    assert limits({"max_steps": None}, small)["max_epochs"] * steps == pytest.approx(
        1000, abs=steps
    )
    assert limits({"max_steps": 5, "max_epochs": -1}, small) == {"max_steps": 5}
    for hours in (1, 100):
        large = Setup.prepare(compose_config([*tiny, f"mix.epoch_hours={hours}"])).planner
        assert limits({}, large) == {"max_epochs": 40}


def test_a_run_says_when_it_ends_and_that_it_has(run, tiny, tmp_path):
    command = "train", *tiny, "trainer.max_epochs=1", f"run_dir={tmp_path}"
    first, second = run(*command).err, run(*command).err
    assert "ends at trainer.max_epochs=1" in first
    assert "already ended" in second
    assert "already ended" not in first
