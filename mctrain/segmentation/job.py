"""Segments a collection: transcribes what is not yet stored, and then writes the corpus."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from mctrain.data.readers.entry import segment_entry
from mctrain.errors import UserError
from mctrain.files import key_name, line_writer, printable, stamp
from mctrain.inference.transcription import Transcriber
from mctrain.outputs import OutputGuard
from mctrain.run_files import REPORT
from mctrain.segmentation.collection import Recording
from mctrain.segmentation.cutting import UNREADABLE, Span, cut_recording
from mctrain.segmentation.recognition import Recognition, recognize, store, stored
from mctrain.segmentation.report import Summary, clock, write_page
from mctrain.segmentation.settings import CutRules
from mctrain.segmentation.texts import Text
from mctrain.terminal import say, with_progress

CUTS, REJECTED, _STORE = "cuts.jsonl.gz", "rejected.jsonl", ".transcripts"
_VERSION = 1  # of what is stored


@dataclass(frozen=True)
class Job:
    recordings: Sequence[Recording]
    folder: Path
    model_key: object  # its `repr` holds all but the audio that a transcript depends on

    def transcribe(self, load: Callable[[], Transcriber], shard: int = 0, shards: int = 1) -> int:
        """Store the transcripts of one `shard` of `shards`, and count those that all still lack.

        `load` gives the model, and is called only if there is work for it.
        """
        load, todo = cache(load), []
        for recording in (share := self.recordings[shard::shards]):
            try:  # now, and not after hours
                _text_of(recording)
            except UserError as error:
                say(printable(f"Error: {error}"))
            if not isinstance(stored(self._entry(recording)), Recognition):
                todo.append(recording)
        if done := len(share) - len(todo):
            say(f"{done:,} of {len(share):,} recording(s) are transcribed already")
        for number, recording in enumerate(todo, 1):
            entry = self._entry(recording)  # first, in case the file changes meanwhile
            store(result := recognize(load(), recording.audio), entry)
            outcome = (
                f"Error: {result}"
                if isinstance(result, str)
                else f"{recording.id}: {clock(result.recording['duration'])}, "
                f"{len(result.words):,} words"
            )
            say(f"[{number:,}/{len(todo):,}] {outcome}")
        return sum(not self._entry(recording).exists() for recording in self.recordings)

    def outputs(self) -> list[Path]:
        return [self.folder / name for name in (CUTS, REJECTED, REPORT)]

    def write(self, rules: CutRules, guard: OutputGuard, examples: bool) -> Summary:
        """Cut by `rules`, and write under `guard`. With `examples` the page has audio and text."""
        summary = Summary(rules)
        # Two shards may end together.
        with FileLock(self.folder / _STORE / "writing.lock"), guard, ExitStack() as files:
            keep = files.enter_context(line_writer(self.folder / CUTS))
            reject = files.enter_context(line_writer(self.folder / REJECTED))
            for recording in with_progress(self.recordings, "Cutting"):
                manifest, spans = self._cut(recording, rules)
                summary.add(recording, manifest, spans)
                for span in spans:
                    if span.reason:
                        line = {"recording": recording.id, "audio": str(recording.audio)}
                        reject(printable(json.dumps(line | vars(span), ensure_ascii=False)))
                    else:
                        keep(_cut_line(recording, manifest, span))
            write_page(summary, self.folder / REPORT, examples)
        return summary

    def _cut(self, recording: Recording, rules: CutRules) -> tuple[dict[str, Any], list[Span]]:
        result = stored(self._entry(recording)) or f"{recording.audio} has changed. Run this again."
        if isinstance(result, str):
            return {}, [Span(text=result, reason=UNREADABLE)]
        try:
            text = _text_of(recording)
        except UserError as error:
            whole = Span(0.0, result.recording["duration"], str(error), reason=UNREADABLE)
            return result.recording, [whole]
        return result.recording, cut_recording(result, text, rules)

    def _entry(self, recording: Recording) -> Path:
        key = _VERSION, self.model_key, file_key(recording.audio)
        return self.folder / _STORE / key_name(key)


def file_key(path: Path) -> object:
    """The real path, size and time of change of the file `path`."""
    return stamp(path.resolve())[:3]


def _text_of(recording: Recording) -> Text | None:
    return Text.read(recording.text) if recording.text else None


def _cut_line(recording: Recording, manifest: dict[str, Any], span: Span) -> str:
    channels = manifest["channel_ids"]
    supervision = {
        "id": f"{recording.id}-{round(1000 * (span.start or 0)):09}",
        "text": span.text,
        "start": span.start,
        "duration": span.seconds,
        "channel": channels if channels[1:] else 0,
        "custom": {"score": span.score, "labelled_by": "text" if recording.text else "model"},
    }
    sources = [manifest["sources"][0] | {"source": str(recording.audio)}]
    named = manifest | {"id": recording.id, "sources": sources}
    return segment_entry(named, supervision).cut.decode()
