"""The settings that a trained model fixes, for a run that resumes it or starts from it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec

from mctrain.config.dotted import ABSENT, Settings, assign, is_under, lookup
from mctrain.config.overrides import flattened
from mctrain.config.schema import Config
from mctrain.errors import UserError
from mctrain.graphs import TOPOLOGIES
from mctrain.models.checkpoint import read_checkpoint, spec_of
from mctrain.models.head import HeadSpec
from mctrain.models.recognizer import ModelSpec

FREE_KEY = "encoder.dropout"  # which no weight depends on


def adopt_model(settings: Settings, path: Path, typed: Sequence[str]) -> list[str]:
    """Give `settings` the values of the model at `path`, where none was typed.

    So a run's config holds what is in effect. Returns what there is to say of that.
    """
    spec, corpora = spec_of(read_checkpoint(path)), settings["corpora"]
    in_use = {str(c.get("head") or name) for name, c in corpora.items() if isinstance(c, dict)}
    has_recipes_encoder = settings["name"] != "run"
    if "encoder" not in typed and settings["encoder"].get("kind") != spec.encoder.kind:
        kept = {
            key: value for key, value in settings["encoder"].items() if f"encoder.{key}" in typed
        }
        settings["encoder"] = kept
    replaced = []
    for key, value in _fixed_settings(spec, in_use).items():
        section, _, rest = key.partition(".")
        name, _, head_key = rest.partition(".")
        common = f"head.{head_key}" if section == "heads" else key
        given = lookup(settings, key)
        given = lookup(settings, common) if given is ABSENT else given
        is_typed = is_under(key, typed) or (section == "heads" and is_under(common, typed))
        is_other_kind = section == "encoder" and "encoder" in typed
        if is_typed or is_other_kind or given == value or (given is None and section == "heads"):
            continue
        if section == "heads":
            settings["heads"].setdefault(name, deepcopy(settings["head"]))
        assign(settings, key, value)
        if given not in (ABSENT, None) and (section != "encoder" or has_recipes_encoder):
            replaced.append(f"{key}={value}")
    for key in typed:
        _refuse_new_tokenizer(key, settings, spec, in_use, path)
    return [f"The model's own settings are used: {', '.join(replaced)}"] if replaced else []


def model_changes(config: Config, spec: ModelSpec) -> Iterator[str]:
    """How `config` asks for another model than that of `spec`. A setting of None asks for any."""
    heads = msgspec.to_builtins(config.head_configs())
    features = msgspec.to_builtins(config.features)
    given = flattened({"encoder": config.encoder.settings(), "features": features, "heads": heads})
    fixed = _fixed_settings(spec, set(heads))
    if given["encoder.kind"] != fixed["encoder.kind"]:
        fixed = {"encoder.kind": fixed["encoder.kind"]}
    for key, value in fixed.items():
        if key != FREE_KEY and given.get(key) not in (None, value):
            yield f"{key} was {value}, and is now {given[key]}"


def _fixed_settings(spec: ModelSpec, heads: set[str]) -> dict[str, Any]:
    features = {"sample_rate": spec.frontend.sample_rate, "mel_bins": spec.frontend.mel_bins}
    by_head = {head.name: _head_settings(head) for head in spec.heads if head.name in heads}
    return flattened({"encoder": spec.encoder.settings(), "features": features, "heads": by_head})


def _head_settings(head: HeadSpec) -> Settings:
    settings: Settings = {"text": vars(head.text), "objectives": head.objectives}
    if head.transducer:
        settings["transducer"] = {
            "width": head.transducer.width,
            "context": head.transducer.context,
            "lstm_layers": head.transducer.lstm_layers,
            "activation": head.transducer.activation,
            "durations": list(head.transducer.durations),
        }
    for name, output in (("ctc", head.ctc), ("mmi", head.mmi)):
        if output and output.topology in TOPOLOGIES:
            settings[name] = {"topology": output.topology}
    return settings


def _refuse_new_tokenizer(
    key: str, settings: Settings, spec: ModelSpec, in_use: set[str], path: Path
) -> None:
    """A resumed run compares its tokenizers' settings with the stored ones instead."""
    if str(path) != str(Path(str(settings.get("init_from")))):
        return
    inherited = {head.name for head in spec.heads}
    sections = [f"heads.{name}.tokenizer" for name in inherited]
    if is_under(key, sections if in_use - inherited else [*sections, "head.tokenizer"]):
        raise UserError(
            f"{key} would have no effect: a head of {path} keeps its tokenizer. For a new one, "
            "give the corpus a new head, with corpora.NAME.head."
        )
