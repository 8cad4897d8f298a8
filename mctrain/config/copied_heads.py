"""The defaults of a head that starts as a copy: its source's outputs, and text fitted to it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mctrain.config.dotted import ABSENT, Defaults, lookup
from mctrain.config.model_settings import output_settings
from mctrain.config.overrides import flattened
from mctrain.data.corpus import Corpus
from mctrain.errors import UserError
from mctrain.models.head import HeadSpec
from mctrain.models.recognizer import ModelSpec
from mctrain.text.fitting import can_spell, fitted_rules, unwritable_marks
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

_TEXTS_SAMPLED = 10_000  # of each corpus
_CASES = {"keep": "in its own case", "lower": "in lower case", "upper": "in upper case"}


class _HeadDefaults:
    """A head's settings, each of which follows `head` unless it is under `heads.NAME`."""

    def __init__(self, defaults: Defaults, name: str) -> None:
        self._defaults, self._prefix = defaults, f"heads.{name}."

    def __getitem__(self, key: str) -> object:
        settings = self._defaults.settings
        value = lookup(settings, self._prefix + key)
        return lookup(settings, f"head.{key}") if value is ABSENT else value

    def is_open(self, key: str) -> bool:
        return self._defaults.is_open(f"head.{key}") and self._defaults.is_open(self._prefix + key)

    def set(self, key: str, value: object) -> None:
        if self.is_open(key) and self[key] != value:
            self._defaults.set(self._prefix + key, value)


def fit_copy(
    defaults: Defaults, name: str, model: ModelSpec, corpora: Sequence[Corpus]
) -> tuple[list[str], bool]:
    """Fill in the settings of the new head `name`, if it is a copy of a head of `model`.

    Returns what there is to say, and whether the head starts with a trained vocabulary.
    """
    head = _HeadDefaults(defaults, name)
    source = next((spec for spec in model.heads if spec.name == head["copy_of"]), None)
    if not source:
        return [], False
    for key, value in flattened(output_settings(source)).items():
        head.set(key, value)
    for output in ("transducer", "ctc", "mmi"):
        head.set(f"{output}.weight", float(output in source.outputs()))
    if not source.timing:
        head.set("timing.weight", 0.0)
    if source.transducer:
        defaults.set("loss.variant", source.transducer.variant)
    texts = [text for corpus in corpora for text in corpus.sample(_TEXTS_SAMPLED).texts()]
    alphabet, reason = Tokenizer(source.tokenizer).alphabet, "as its settings ask"
    is_foreign = not can_spell(texts, alphabet)
    if is_foreign or not (head.is_open("tokenizer.size") and head.is_open("tokenizer.name")):
        reason = "since the pretrained one lacks letters of its text" if is_foreign else reason
        head.set("tokenizer.kind", "bpe")
    keeps_tokenizer = head["tokenizer.kind"] == "auto" and not head["tokenizer.file"]
    note = f"Head {name} starts as a copy of head {source.name}"
    if not keeps_tokenizer:
        note += f", but with a tokenizer of its own, {reason}"
    with suppress(KeyError, TypeError, UserError):  # a bad text rule, which parsing names
        note += f". {_fit_text(head, source, texts, keeps_tokenizer)}" if texts else ""
    return [note], keeps_tokenizer


def _fit_text(
    head: _HeadDefaults, source: HeadSpec, texts: list[str], keeps_tokenizer: bool
) -> str:
    writable = source.text if keeps_tokenizer else TextRules(case="keep", punctuation="keep")
    for key, value in vars(fitted_rules(texts, replace(writable, omit=None))).items():
        head.set(f"text.{key}", value)
    rules = TextRules(**{key: head[f"text.{key}"] for key in vars(writable)})  # type: ignore[arg-type]
    if keeps_tokenizer and rules.punctuation == "keep":
        alphabet = Tokenizer(source.tokenizer).alphabet
        head.set("text.omit", unwritable_marks(texts, rules, alphabet) or None)
    marks = "with punctuation" if rules.punctuation == "keep" else "without punctuation"
    if omitted := head["text.omit"]:
        marks += f" but for {' '.join(str(omitted))}"
    return f"It learns its text {_CASES[rules.case]}, {marks}, and will write so"
