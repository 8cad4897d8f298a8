"""The settings that a trained model fixes, for a run that resumes it or starts from it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import msgspec

from mctrain.config.dotted import ABSENT, Settings, assign, is_under, lookup
from mctrain.config.overrides import flattened
from mctrain.config.schema import Config
from mctrain.errors import UserError
from mctrain.graphs import TOPOLOGIES
from mctrain.models.head import HeadSpec
from mctrain.models.recognizer import ModelSpec

FREE_KEY = "encoder.dropout"  # which no weight depends on


def adopt_model(settings: Settings, spec: ModelSpec, typed: Sequence[str]) -> list[str]:
    """Give `settings` the values of the model of `spec`, where none was typed.

    So a run's config holds what is in effect. Returns what there is to say of that.
    """
    has_recipes_encoder = settings["name"] != "run"
    if "encoder" not in typed and settings["encoder"].get("kind") != spec.encoder.kind:
        kept = {
            key: value for key, value in settings["encoder"].items() if f"encoder.{key}" in typed
        }
        settings["encoder"] = kept
    replaced = []
    for key, value in _fixed_settings(spec, head_names(settings)).items():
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
    return {"text": asdict(head.text), "objectives": head.objectives} | output_settings(head)


def output_settings(head: HeadSpec) -> Settings:
    """Those that fix the shapes of a head's outputs."""
    settings: Settings = {}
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


def refuse_new_tokenizers(settings: Settings, spec: ModelSpec, typed: Sequence[str]) -> None:
    """For a run that starts from `spec`. A resumed one compares with its stored settings."""
    inherited = {head.name for head in spec.heads}
    sections = [f"heads.{name}.tokenizer" for name in inherited]
    if not head_names(settings) - inherited:
        sections.append("head.tokenizer")
    for key in (key for key in typed if is_under(key, sections)):
        raise UserError(
            f"{key} would have no effect: a head of {settings['init_from']} keeps its tokenizer. "
            "For a new one, give the corpus a new head, with corpora.NAME.head."
        )


def head_names(settings: Settings) -> set[str]:
    corpora = settings["corpora"].items()
    return {str(c.get("head") or name) for name, c in corpora if isinstance(c, dict)}
