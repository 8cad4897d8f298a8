from mctrain.config.trainer_arguments import limits


def test_only_a_run_without_a_limit_has_40_epochs():
    assert limits({"max_steps": None, "max_epochs": -1}) == {"max_epochs": 40}
    assert limits({"max_steps": 5, "max_epochs": -1}) == {"max_steps": 5}


def test_a_run_says_when_it_ends_and_that_it_has(run, tiny, tmp_path):
    command = "train", *tiny, "trainer.max_epochs=1", f"run_dir={tmp_path}"
    first, second = run(*command).err, run(*command).err
    assert "ends at trainer.max_epochs=1" in first
    assert "Try init_from" in first
    assert "already ended" in second
    assert "already ended" not in first
