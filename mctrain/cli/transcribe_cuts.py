"""`mctrain transcribe` on a source's utterances, and its results as lhotse cuts."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from lhotse import fastcopy
from lhotse.supervision import AlignmentItem, SupervisionSegment

from mctrain.cli.inputs import input_files
from mctrain.cli.options import load_model
from mctrain.cli.transcribe import Destination, json_fields, listed_files
from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.readers.clips import describe_recording
from mctrain.data.readers.cuts import parse_cut
from mctrain.data.readers.entry import segment_entry
from mctrain.decoding.hypothesis import Hypothesis
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.files import line_writer, printable
from mctrain.inference.reading import utterance_blocks
from mctrain.inference.transcription import Transcriber
from mctrain.outputs import OutputGuard
from mctrain.terminal import say, with_progress

_NAMES = {"text": "transcripts.txt", "json": "transcripts.jsonl", "lhotse": "cuts.jsonl.gz"}


def transcribe_corpus(
    model: Path, corpus: Corpus, head: str | None, search: SearchConfig, to: Destination
) -> bool:
    """Write a line for each utterance of `corpus`. Returns whether all could be read."""
    if to.format not in _NAMES:
        raise UserError(f"{to.format} is for audio files. A source takes text, json or lhotse.")
    if to.format == "lhotse" and any(u.is_packed for u in corpus.each(corpus.rows)):
        raise UserError("cuts cannot point to audio in tars or in Parquet. Give --format json.")
    for reason, count in corpus.dropped.items():
        say(f"The source's reader left out {count:,}: {reason}")
    all_read = not corpus.left_out()
    with _lines(to, input_files(model, search, corpus)) as write:
        network = load_model(model).network
        transcriber = Transcriber(network, Search(network.head(head), search), to.format != "text")
        reads = (partial(utterance_blocks, u, network.frontend) for u in corpus.each(corpus.rows))
        results = transcriber.inputs(map(transcriber.gated, reads))
        shown = with_progress(results, "Transcribing", len(corpus.rows)) if to.folder else results
        for utterance, result in zip(corpus.each(corpus.rows), shown, strict=True):
            if isinstance(result, UserError):
                say(printable(f"Error: {result}"))
                all_read = False
            elif to.format == "text":
                write(f"{utterance.cut.id}\t{result.text}")
            elif to.format == "json":
                line = {"id": utterance.cut.id, **json_fields(result)}
                write(json.dumps(line, ensure_ascii=False))
            else:
                write(_labelled(utterance, result))
    return all_read


def transcribe_to_cuts(
    model: Path, given: list[Path], head: str | None, search: SearchConfig, to: Destination
) -> bool:
    """Write a cut for each audio file of `given`. Returns whether all could be read."""
    paths, all_read = list(dict.fromkeys(path for path, _ in listed_files(given))), True
    with _lines(to, input_files(model, search, *paths)) as write:
        results = load_model(model).transcribe_all(paths, head, **vars(search))
        shown = with_progress(results, "Transcribing", len(paths)) if to.folder else results
        for path, result in zip(paths, shown, strict=True):
            if printable(name := str(path.absolute())) != name:
                result = UserError(f"{path} has a name that is not UTF-8, as a manifest needs.")
            if isinstance(result, UserError):
                say(printable(f"Error: {result}"))
                all_read = False
                continue
            recording = describe_recording(path.absolute(), str(path))
            channels = recording["channel_ids"]
            whole = {"id": str(path), "start": 0, "duration": recording["duration"]}
            entry = segment_entry(recording, whole | {"channel": channels if channels[1:] else 0})
            write(_labelled(Utterance("", parse_cut(entry.cut), Path()), result))
    return all_read


@contextmanager
def _lines(to: Destination, inputs: Iterable[Path]) -> Iterator[Callable[[str], object]]:
    if not to.folder:
        yield print
        return
    path = to.folder / _NAMES[to.format]
    with OutputGuard.of_file("transcribe", path, inputs, to.overwrite), line_writer(path) as write:
        yield write
    say(f"Wrote {path}")


def _labelled(utterance: Utterance, result: Hypothesis) -> str:
    """Its manifest line with the model's words, whose times are the recording's, as in lhotse."""
    start = utterance.cut.start
    words = [
        AlignmentItem(w.word, round(start + w.start, 4), round(w.end - w.start, 4), w.confidence)
        for w in result.words
    ]

    def label(old: SupervisionSegment) -> SupervisionSegment:
        custom = (old.custom or {}) | {"labelled_by": "model"}
        return fastcopy(old, text=result.text, alignment={"word": words}, custom=custom)

    return replace(utterance, cut=utterance.cut.map_supervisions(label)).manifest_line()
