"""The commands that use a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mctrain.cli.options import (
    AllowCommands,
    AsJson,
    HeadName,
    ModelPath,
    Overwrite,
    Part,
    SourceText,
    check_needs,
    load_model,
)
from mctrain.cli.search_options import search_options
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError, require

TextFormat = StrEnum("TextFormat", ["text", "json", "srt", "vtt", "lhotse"])
_LISTINGS = (".csv", ".tsv", ".json", ".jsonl", ".gz", ".list", ".parquet", ".tar")
AlignmentFormat = StrEnum("AlignmentFormat", ["jsonl", "ctm", "textgrid", "lhotse"])


@search_options()
def transcribe(
    search: SearchConfig,
    model: ModelPath,
    audio: Annotated[
        list[Path] | None, Argument(help="Audio files, folders of them, or one listing.")
    ] = None,
    head: HeadName = None,
    format: Annotated[
        TextFormat, Option(help="text, json and lhotse give a line for each file.")
    ] = TextFormat.text,
    out: Annotated[Path | None, Option(help="Write a file for each input to this folder.")] = None,
    parents: Annotated[
        bool, Option("--parents", help="Under --out, repeat the folders of each path as typed.")
    ] = False,
    overwrite: Overwrite = False,
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="Transcribe the utterances of any source.")
    ] = None,
    part: Part = None,
    allow_commands: AllowCommands = False,
    line_length: Annotated[int | None, Option(help="Of subtitles. Default: 42.")] = None,
    cue_seconds: Annotated[float | None, Option(help="The longest cue. Default: 6.")] = None,
) -> None:
    """Print what is said in audio files or a source. The exit status is 2 if any is unreadable."""
    from mctrain.cli.transcribe import Destination, transcribe_paths
    from mctrain.inference.subtitles import CueLimits

    if bool(audio) == bool(data):
        raise UserError("give audio files or folders, or else --data SOURCE.")
    if audio and not audio[1:] and audio[0].suffix.lower() in _LISTINGS:
        data = str(audio[0])
    limits: dict[str, Any] = {"columns": line_length, "seconds": cue_seconds}
    limits = {name: value for name, value in limits.items() if value is not None}
    needs_cues = {"--line-length": "columns" in limits, "--cue-seconds": "seconds" in limits}
    check_needs("--format srt or vtt", format in ("srt", "vtt"), needs_cues)
    check_needs("--data", data, {"--part": part, "--allow-commands": allow_commands})
    check_needs("--out", out, {"--parents": parents, "--overwrite": overwrite})
    check_needs("--format json", format == "json", {"--n-best": search.n_best > 1})
    to = Destination(format, out, parents, overwrite, CueLimits(**limits))
    if data or format == "lhotse":
        from mctrain.cli.sources import open_corpus
        from mctrain.cli.transcribe_cuts import transcribe_corpus, transcribe_to_cuts

        if parents:
            raise UserError("--parents does nothing here, as all goes to one file. Leave it out.")
        if data:
            corpus = open_corpus(data, part, allow_commands)
            all_read = transcribe_corpus(model, corpus, head, search, to)
        else:
            all_read = transcribe_to_cuts(model, audio or [], head, search, to)
    else:
        all_read = transcribe_paths(model, audio or [], head, search, to)
    if not all_read:
        raise Exit(2)


def align(
    model: ModelPath,
    source: SourceText,
    out: Annotated[Path, Option(help="The folder to write to.")],
    part: Part = None,
    head: HeadName = None,
    format: Annotated[
        list[AlignmentFormat] | None, Option(help="May be repeated. Default: jsonl.")
    ] = None,
    output: Annotated[
        str | None, Option(help="timing, transducer, ctc or mmi. Default: the first it has.")
    ] = None,
    drop_worst: Annotated[
        float | None,
        Option(help="Write the manifest without this many, or this share, of the worst fits."),
    ] = None,
    allow_commands: AllowCommands = False,
    overwrite: Overwrite = False,
) -> None:
    """Time each word of a corpus, and rank its texts by their fit."""
    from mctrain.cli.inputs import input_files
    from mctrain.cli.sources import open_corpus
    from mctrain.cli.tables import print_alignment_summary
    from mctrain.inference.alignment.aligner import Aligner
    from mctrain.inference.alignment.corpus import align_corpus, alignment_paths
    from mctrain.outputs import OutputGuard

    if drop_worst is not None:
        is_valid = drop_worst >= 0 and (drop_worst < 1 or drop_worst.is_integer())
        require(is_valid, "--drop-worst", "a share from 0 to below 1, or a count", drop_worst)
    aligner = Aligner.of(load_model(model).network, head, output)
    corpus = open_corpus(source, part, allow_commands)
    formats = format or [AlignmentFormat("jsonl")]
    with OutputGuard("align", out, input_files(model, corpus), overwrite) as guard:
        guard.check(alignment_paths(corpus, out, formats, drop_worst))
        summary = align_corpus(aligner, corpus, out, formats, drop_worst)
    print_alignment_summary(summary, out)
    if not summary.aligned:
        raise UserError("no utterance could be aligned.")


def average(
    checkpoints: Annotated[list[Path], Argument(help="Checkpoints of one run.")],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write the mean of several checkpoints."""
    from mctrain.cli.inputs import input_files, note_repeats
    from mctrain.models.averaging import average
    from mctrain.models.checkpoint import write_checkpoint
    from mctrain.outputs import OutputGuard
    from mctrain.run_files import FINAL_MODEL
    from mctrain.terminal import say

    files = [path / FINAL_MODEL if path.is_dir() else path for path in checkpoints]
    note_repeats(files, "has that many times the weight")
    with OutputGuard.of_file("average", out, input_files(*checkpoints), overwrite):
        write_checkpoint(average(checkpoints), out)
    say(f"Wrote the mean of {len(checkpoints)} checkpoint(s) to {out}")


@search_options("output", "chunk_ms", "left_context_ms")
def export(
    search: SearchConfig,
    model: ModelPath,
    out: Annotated[Path, Option(help="The folder to write to.")],
    head: HeadName = None,
    int8: Annotated[bool, Option("--int8", help="Write quantised files too.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a head as ONNX files for sherpa-onnx. With --chunk-ms they stream."""
    from mctrain.cli.inputs import input_files
    from mctrain.export.sherpa import export, loading_advice
    from mctrain.inference.model import Model
    from mctrain.outputs import OutputGuard
    from mctrain.terminal import say

    network = Model.load(model).network
    chosen, chunking = network.head(head), search.chunking(network.encoder)
    output = chosen.output(search.output)
    guard = OutputGuard("export", out, input_files(model), overwrite)
    for name, error in export(network, chosen, output, guard, chunking, int8).items():
        say(f"{out / name} agrees with PyTorch to within {error:.1e}")
    say(f"Load them and tokens.txt with {loading_advice(network, output, bool(chunking))}")


def info(model: ModelPath, as_json: AsJson = False) -> None:
    """Describe a model: its encoder, features, heads, text rules, tokenizers and size."""
    from mctrain.cli.info import print_info

    print_info(model, as_json)
