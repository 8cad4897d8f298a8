import json
import re
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def _work_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def quick(tiny):
    """Overrides for a few short steps, with nothing after them that is not asked for."""
    return [*tiny, "batch.max_seconds=6", "report.examples=false", "logger=none"]


@pytest.fixture(scope="session")
def validated():
    """Overrides that validate on two held-out cuts."""
    return ["corpora.digits.hold_out=0.1", "validation.max_utterances=2"]


@pytest.fixture(scope="session")
def example():
    """The one code block of docs/extending.md that holds some words."""
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()

    def example(words):
        [code] = (b for b in re.findall(r"```\w+\n(.*?)```", page, re.DOTALL) if words in b)
        return code

    return example


@pytest.fixture(scope="session")
def weights():
    return lambda path: torch.load(path, weights_only=True)["weights"]


@pytest.fixture(scope="session")
def logged():
    """A tag's values in a run folder, by step."""

    def logged(folder, tag):
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return {line["step"]: line[tag] for line in lines if tag in line}

    return logged
