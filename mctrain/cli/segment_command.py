"""`mctrain segment`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from mctrain.cli.options import HeadName, ModelPath, Overwrite, load_model
from mctrain.cli.search_options import search_options
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError, require
from mctrain.segmentation.settings import CutRules

if TYPE_CHECKING:
    from mctrain.segmentation.report import Summary


@search_options(
    "output",
    "beam",
    "blank_penalty",
    "detect_speech",
    "lm",
    "lm_weight",
    "token_bonus",
    "phrases",
    "boost",
)
def segment(
    search: SearchConfig,
    model: ModelPath,
    audio: Annotated[list[Path], Argument(help="Audio files, or folders of them.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    head: HeadName = None,
    min_seconds: Annotated[float, Option(help="The shortest cut.")] = CutRules.min_seconds,
    max_seconds: Annotated[float, Option(help="The longest cut.")] = CutRules.max_seconds,
    min_score: Annotated[
        float | None, Option(help="Higher keeps less. Default: 0.5 with a text, and 0.8 without.")
    ] = None,
    shard: Annotated[
        str, Option(metavar="K/N", help="Be the Kth of N processes. The last to end writes.")
    ] = "1/1",
    examples: Annotated[bool, Option(help="Put audio and text in the report.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Cut long recordings into a corpus, by the .txt, .srt or .vtt beside each, if any."""
    rules, (number, count) = CutRules(min_seconds, max_seconds, min_score), _shard(shard)

    from mctrain.cli.inputs import input_files
    from mctrain.decoding.search import Search
    from mctrain.inference.transcription import Transcriber
    from mctrain.models.checkpoint import model_files
    from mctrain.outputs import OutputGuard
    from mctrain.segmentation.collection import find_recordings
    from mctrain.segmentation.job import Job, file_key
    from mctrain.terminal import say

    def load() -> Transcriber:
        network = load_model(model).network
        return Transcriber(network, Search(network.head(head), search))

    recordings = find_recordings(audio, out)
    files = [*model_files(model), *input_files(search)]
    job = Job(recordings, out, (list(map(file_key, files)), head, search))
    texts = [recording.text for recording in recordings if recording.text]
    guard = OutputGuard("segment", out, [*files, *texts, *(r.audio for r in recordings)], overwrite)
    guard.check(job.outputs())
    say(f"{len(texts):,} recording(s) with a text, and {len(recordings) - len(texts):,} without")
    if missing := job.transcribe(load, number - 1, count):
        if count == 1:
            raise UserError(f"{missing:,} recording(s) changed meanwhile. Run this again.")
        say(f"Shard {shard} is done. The others have {missing:,} recording(s) to go.")
        return
    _conclude(job.write(rules, guard, examples), job.outputs())


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    number, count = map(int, match.groups()) if match else (0, 0)
    require(1 <= number <= count, "--shard", "K/N with K from 1 to N, such as 2/8", text)
    return number, count


def _conclude(summary: "Summary", outputs: list[Path]) -> None:
    from mctrain.segmentation.cutting import UNREADABLE
    from mctrain.segmentation.report import clock
    from mctrain.terminal import say

    kept, total = clock(summary.seconds.get(None, 0)), clock(summary.total_seconds)
    say(f"Kept {kept} of {total} in {summary.counts[None]:,} cut(s)")
    for reason, count in summary.counts.most_common():
        if reason:
            seconds, words = summary.seconds[reason], summary.words[reason]
            say(f"  {reason}: {count:,} rejected ({clock(seconds)}, {words:,} words)")
    say(f"Wrote {', '.join(map(str, outputs))}")
    if not summary.counts[None]:
        raise UserError(f"nothing was kept. {outputs[1]} has the reasons.")
    if summary.counts[UNREADABLE]:
        raise Exit(2)
