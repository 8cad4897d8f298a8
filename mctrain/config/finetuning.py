"""The defaults of a run that starts from a trained model. They suit its choice and its data.

They are written into the settings, so a run's config holds what is in effect. A setting that was
typed, or that a recipe changed, is left as it is.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mctrain.config.copied_heads import fit_copy
from mctrain.config.corpora import CorpusConfig
from mctrain.config.dotted import Defaults, Settings
from mctrain.config.model_settings import head_names
from mctrain.config.parsing import parse
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, source_list
from mctrain.errors import UserError
from mctrain.mixing.groups import GroupConfig, Groups
from mctrain.models.head import PRETRAINED
from mctrain.models.recognizer import ModelSpec

_RATE = 1e-3  # of the heads
_ENCODER_RATE_SCALES = {"heads": 1.0, "adapters": 0.1, "full": 0.02}
_EPOCHS = 4  # for an hour of audio or less
_NEW_VOCABULARY_FACTOR = 4  # of the epochs
_STEPS_PER_EPOCH, _BATCH_SECONDS = 40, (12, 100)  # a small corpus gains more from more steps
_MIN_STEPS, _MIN_EPOCHS, _MAX_EPOCHS = 160, 2, 30
_VALIDATIONS, _MAX_INTERVAL = 3, 2000
_MAX_WARMUP_STEPS = 500
_UNTOUCHED_HEAD = "mctrain.training.callbacks.untouched_head.UntouchedHead"
_NO_AUGMENTATION = {"speeds": [1.0], "min_gain": 0.0, "max_gain": 0.0}
_NO_MASKS = {"frequency_masks": 0, "time_mask_share": 0.0}


def set_finetuning_defaults(defaults: Defaults, source: ModelSpec) -> list[str]:
    """Fill in the settings of a run that starts from `source`. Returns what there is to say."""
    settings = defaults.settings
    if source.origin:
        frozen = settings["freeze_encoder"]
        is_free = frozen is not True and not defaults.is_open("freeze_encoder")
        defaults.set("finetune", "full" if is_free else "heads")
    method = settings.get("finetune")
    if method and PRETRAINED in (head.name for head in source.heads):
        defaults.set("head.copy_of", PRETRAINED)
        defaults.set("callbacks.untouched_head", {"_target_": _UNTOUCHED_HEAD})
    by_head, notes, has_new_vocabulary = {}, [], False
    with suppress(UserError):  # which preparing the run meets again, and reports with any others
        by_head = _training_corpora(settings)
    for name in sorted(head_names(settings) - {head.name for head in source.heads}):
        note, keeps_vocabulary = fit_copy(defaults, name, source, by_head.get(name, []))
        notes += note
        has_new_vocabulary |= name in by_head and not keeps_vocabulary
    if not isinstance(method, str) or method not in _ENCODER_RATE_SCALES:
        return notes
    if method == "heads":
        defaults.set("freeze_encoder", True)
        plain = _NO_AUGMENTATION | (_NO_MASKS if source.frontend.kind == "fbank" else {})
        for key, value in plain.items():  # so that the encoder's outputs can be stored
            defaults.set(f"augment.{key}", value)
    defaults.set("optimizer", {"_target_": "torch.optim.AdamW", "betas": [0.9, 0.98]})
    defaults.set("checkpoints.keep_best", 1)
    corpora = [corpus for each in by_head.values() for corpus in each]
    with suppress(KeyError, TypeError, ZeroDivisionError):  # a bad setting, which parsing names
        notes += _schedule(defaults, method, corpora, has_new_vocabulary)
    return notes


def _schedule(
    defaults: Defaults, method: str, corpora: Sequence[Corpus], has_new_vocabulary: bool
) -> Iterator[str]:
    if not corpora:
        return
    settings, trainer = defaults.settings, defaults.settings["trainer"]
    seconds = longest = 0.0
    for corpus in corpora:
        durations = corpus.seconds[corpus.rows]
        seconds, longest = seconds + float(durations.sum()), max(longest, float(durations.max()))
    seconds = 3600 * (settings["mix"]["epoch_hours"] or 0) or seconds
    longest = min(longest, settings["batch"]["max_cut_seconds"])
    size = min(max(seconds / _STEPS_PER_EPOCH, _BATCH_SECONDS[0]), _BATCH_SECONDS[1])
    defaults.set("batch.max_seconds", math.ceil(max(size, 1.2 * longest)))  # slowed down, it fits
    epoch_steps = seconds / settings["batch"]["max_seconds"]
    epochs = max(_EPOCHS / max(seconds / 3600, 1) ** 0.25, _MIN_STEPS / epoch_steps)
    epochs = min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)
    if not any(trainer.get(limit) for limit in ("max_steps", "max_time")):
        factor = _NEW_VOCABULARY_FACTOR if has_new_vocabulary else 1
        defaults.set("trainer.max_epochs", round(epochs * factor))
    lengths = (trainer.get("max_steps") or 0, (trainer.get("max_epochs") or 0) * epoch_steps)
    steps = min((length for length in lengths if length > 0), default=epochs * epoch_steps)
    defaults.set("optim.lr", _RATE)
    defaults.set("optim.encoder_lr_scale", _ENCODER_RATE_SCALES[method])
    defaults.set("optim.warmup_steps", min(round(steps / 10), _MAX_WARMUP_STEPS))
    warmup = min(round(steps / 4), _MAX_WARMUP_STEPS)
    defaults.set("loss.warmup_steps", warmup if has_new_vocabulary else 0)
    interval = min(max(math.ceil(steps / _VALIDATIONS), _STEPS_PER_EPOCH), _MAX_INTERVAL)
    defaults.set("trainer.val_check_interval", interval)
    keys = ("optim.lr", "optim.warmup_steps", "batch.max_seconds", "trainer.max_epochs")
    if chosen := [f"{key}={defaults.chosen[key]}" for key in keys if key in defaults.chosen]:
        yield f"For finetune={method} on {seconds / 3600:.2f} hours an epoch: {' '.join(chosen)}"


def _training_corpora(settings: Settings) -> dict[str, list[Corpus]]:
    """By the name of their head."""
    data, by_head = parse(DataConfig, settings["data"], "data"), dict[str, list[Corpus]]()
    corpora = parse(dict[str, CorpusConfig], settings["corpora"], "corpora")
    groups = parse(dict[str, GroupConfig], settings["groups"], "groups")
    tree = Groups(groups, {name: corpus.group for name, corpus in corpora.items()})
    for name, corpus in corpora.items():
        if (sources := source_list(corpus.train)) and tree.is_trained(name, corpus.weight):
            by_head.setdefault(corpus.head or name, []).append(Corpus.open(name, sources, data))
    return by_head
