"""What `mctrain eval` scores, given its options."""

from dataclasses import replace
from pathlib import Path

import yaml

from mctrain.cli.settings import parse
from mctrain.data.source import SYNTHETIC, EvaluationSet, Source, Sources, source_list
from mctrain.errors import UserError
from mctrain.inference.model import Model


def chosen_sets(model: Model, data: str | None, head: str | None) -> dict[str, EvaluationSet]:
    """The data given, else the run's own sets. A head given decodes all of them."""
    if data:
        sources = _sources(data)
        name = Path(sources[0].path.removeprefix(SYNTHETIC)).name.partition(".")[0]
        return {name: EvaluationSet(sources, model.network.head(head).name)}
    if not model.evaluation_sets:
        raise UserError("this model's run had no test or validation set. Give one with --data.")
    sets = model.evaluation_sets.items()
    return {name: replace(s, head=model.network.head(head or s.head).name) for name, s in sets}


def _sources(text: str) -> list[Source]:
    """A path, or a source or a list of them as a config would have it."""
    try:
        value = yaml.safe_load(text) if text.startswith(("{", "[")) else text
    except yaml.YAMLError as error:
        raise UserError(f"--data must be a path or {{path: ..., part: ...}}: {error}") from error
    if not (sources := source_list(parse(Sources, value, "--data"))):
        raise UserError("--data is empty.")
    return sources
