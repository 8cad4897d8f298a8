"""Guards a run folder against another model, against two runs at once, and users' files in it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import yaml
from filelock import FileLock, Timeout

from mctrain.config.overrides import flattened
from mctrain.config.resuming import differences, listed, stored_settings
from mctrain.config.schema import Config
from mctrain.errors import UserError
from mctrain.files import write_lines, write_text
from mctrain.migrations import metrics_lines
from mctrain.models.checkpoint import Checkpoint
from mctrain.outputs import RECORD, OutputGuard
from mctrain.run_files import CHECKPOINTS, CONFIG, FINAL_MODEL, LAST, LOCK, METRICS
from mctrain.terminal import say

_PARTIAL = ".*.partial*"  # what a process that was killed leaves behind
_BEST = re.compile(r"best-wer(?P<wer>[\d.]+)-step(?P<step>\d+)\.ckpt")
_RUN_ID = re.compile(r"^# Run (\w+)\.", re.MULTILINE)
# What a model was made from. `prepare` checks the settings that a checkpoint itself holds.
_MADE_THE_MODEL = re.compile(r"init_from|heads?\.(.*\.)?(tokenizer\.\w+|topology|min_count)")


def best_name(wer: float, step: int) -> str:
    return f"best-wer{wer:.2f}-step{step}.ckpt"


def best_checkpoints(folder: Path, *more: Path) -> list[tuple[float, int, Path]]:
    """Each one's WER and step, the best first. These are in the names, which outlive a process."""
    names = filter(None, (_BEST.fullmatch(path.name) for path in {*more, *folder.glob("best-*")}))
    ranked = [(float(name["wer"]), int(name["step"]), folder / name[0]) for name in names]
    return sorted(ranked, key=lambda item: (item[0], -item[1]))


def run_guard(folder: Path) -> OutputGuard:
    """Records what a run writes. `check_outputs` has already seen that it may."""
    return OutputGuard("train", folder, overwrite=True)


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"run_dir {folder} is a file. Choose another.")
    if (folder / FINAL_MODEL).exists() and not (folder / LAST).exists():
        raise UserError(f"{folder} holds a model, but no {LAST} to resume. Choose another run_dir.")


def check_outputs(
    folder: Path, outputs: Sequence[Path], inputs: Iterator[Path], overwrite: bool
) -> None:
    """Refuse to replace a user's files. `outputs` are those that a run writes at its end."""
    try:
        is_run = (folder / CONFIG).exists() and bool(stored_settings(folder))
    except UserError:
        is_run = False
    if not is_run:  # a run's own config.yaml may have been edited, and its edits are in effect
        outputs = [*outputs, folder / CONFIG, folder / METRICS]
    # A run of format 1 has no id, and its folder may have a record of other commands' files only.
    is_unrecorded = is_run and not (_run_id(folder) and (folder / RECORD).exists())
    OutputGuard("train", folder, inputs, overwrite, adopt=is_unrecorded).check(outputs)


def changed_settings(config: Config, checkpoint: Checkpoint) -> list[tuple[str, Any, Any]]:
    """Each key that has changed since `checkpoint`, with both values.

    Raises if the checkpoint is not of the run in its folder, or a change is one to the model.
    """
    folder = Path(config.run_dir)
    if not (state := checkpoint.get("training")):
        raise UserError(f"{folder / LAST} holds only a model. To train it on, use init_from.")
    before, now = state["settings"], msgspec.to_builtins(config)
    if (folder / CONFIG).exists():
        stored = stored_settings(folder)
        if _run_id(folder) not in (None, state["run_id"]):
            raise UserError(
                f"{folder / LAST} is of another run than the rest of {folder}. Put that run's own "
                "back, or resume this one in a folder by itself."
            )
        before = stored | before | {"trainer": stored["trainer"] | before.get("trainer", {})}
    changes = [c for c in differences(before, now) if c[0] != "run_dir" and _has(before, c[0])]
    if refused := [change for change in changes if _MADE_THE_MODEL.fullmatch(change[0])]:
        told = listed([f"{key} was {old}, and is now {new}" for key, old, new in refused])
        raise UserError(
            f"the run in {folder} has another model: {told}. Leave those settings out, or choose "
            "another run_dir."
        )
    return changes


def saved_at(folder: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in folder.glob(str(LAST))]


@contextmanager
def claim_folder(config: Config, run_id: str | None, step: int, seen: list[int]) -> Iterator[None]:
    """Lock the run folder, and make it ready for the steps after `step`.

    `seen` is what `saved_at` gave before this run began to prepare.
    """
    folder = Path(config.run_dir)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout as error:
        raise UserError(f"another run is using {folder}. Choose another run_dir.") from error
    with lock:
        if saved_at(folder) != seen:
            raise UserError(f"another run used {folder} while this one was starting. Try again.")
        for leftover in (*folder.glob(_PARTIAL), *folder.glob(f"{CHECKPOINTS}/{_PARTIAL}")):
            leftover.unlink()
        if not seen:
            _set_aside(folder / CHECKPOINTS)
        kept = [line for line in metrics_lines(folder) if seen and line["step"] <= step]
        write_lines(folder / METRICS, map(json.dumps, kept))
        title = f"# Run {run_id}. It resumes with these settings.\n" if run_id else ""
        text = yaml.safe_dump(msgspec.to_builtins(config), sort_keys=False, allow_unicode=True)
        write_text(folder / CONFIG, title + text)
        yield


def _run_id(folder: Path) -> str | None:
    title = _RUN_ID.search((folder / CONFIG).read_text("utf-8"))
    return title[1] if title else None


def _has(settings: dict[str, Any], key: str) -> bool:
    """A setting that is newer than a stored run has not changed. In open sections, any key has."""
    section, _, rest = key.partition(".")
    if section == "heads" and ".objectives." not in key:
        return _has(settings, f"head.{rest.partition('.')[2]}")
    if section in ("corpora", "trainer", "callbacks", "optimizer", "scheduler", "logger", "heads"):
        return bool(settings)
    return key in flattened({section: settings[section]}) if section in settings else False


def _set_aside(checkpoints: Path) -> None:
    """Best checkpoints of an earlier try, which left nothing to resume, are not this run's."""
    if earlier := best_checkpoints(checkpoints):
        aside = next(p for n in count(1) if not (p := checkpoints / f"earlier-{n}").exists())
        aside.mkdir()
        for *_, path in earlier:
            path.rename(aside / path.name)
        say(f"The checkpoints of an earlier try are now in {aside}")
