import json
import shutil

import pytest
import soundfile

from tests.data.test_samplers import batches_of, data_module

WEIGHTS = ["corpora.digits.weight=1", "corpora.commands.weight=3"]


def test_the_plan_is_what_training_gets(run, tiny, tmp_path):
    listing = tmp_path / "batches.jsonl"
    report = json.loads(
        run("plan", *tiny, *WEIGHTS, "--epoch", 1, "--batches", listing, "--json").out
    )
    planned = [json.loads(line)["cuts"] for line in listing.read_text().splitlines()]
    loader = batches_of(data_module([*tiny, *WEIGHTS]), 2)
    batches = [batch for batch in loader if batch.position.epoch == 1]
    assert planned == [list(map(list, zip(b.origins, b.ids, strict=True))) for b in batches]
    assert report["steps"] == len(batches)
    rows = [row for batch in batches for row in zip(batch.origins, batch.seconds, strict=True)]
    share = sum(s for origin, s in rows if origin == "digits") / sum(s for _, s in rows)
    assert report["corpora"]["digits"]["share_got"] == pytest.approx(share)
    assert report["corpora"]["digits"]["share_asked"] == 0.25


def test_planning_reads_no_audio(run, tiny, speech, tmp_path, monkeypatch):
    shutil.copytree(speech["digits"].parent, tmp_path / "new")
    monkeypatch.delattr(soundfile, "SoundFile")
    overrides = [f"corpora.digits.train={tmp_path}/new/cuts.jsonl", "batch.max_cut_seconds=2.5"]
    printed = run("plan", *tiny, *overrides, "batch.size_rules='100=4/200=1:2'", "--ranks", 2).out
    for part in ("over batch.max_cut_seconds", "padding", "discarded", "distinct shapes"):
        assert part in printed


def test_a_recipe_of_ones_own(run, speech, tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text(
        "# @package _global_\ncorpora:\n"
        f"  one: {{train: {speech['digits']}, weight: {{0: 1, 4: 5}}}}\n"
        f"  two: {{train: {speech['commands']}, weight: 1}}\n"
    )
    printed = run("plan", "+recipe=mine", "--config-dir", tmp_path, "--epoch", 2, "--json")
    assert json.loads(printed.out)["corpora"]["one"]["share_asked"] == pytest.approx(0.75)
