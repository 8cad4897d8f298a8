"""The commands that use a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from mctrain.cli.options import (
    AllowCommands,
    AsJson,
    HeadName,
    ModelPath,
    Part,
    SourceText,
    load_model,
)
from mctrain.cli.search_options import search_options
from mctrain.errors import UserError, require
from mctrain.inference.search_config import SearchConfig

TextFormat = StrEnum("TextFormat", ["text", "json", "srt", "vtt"])
AlignmentFormat = StrEnum("AlignmentFormat", ["jsonl", "ctm", "textgrid", "lhotse"])


@search_options()
def evaluate(
    search: SearchConfig,
    model: ModelPath,
    data: Annotated[str | None, Option(help="A path, or {path: ..., part: ...}.")] = None,
    part: Part = None,
    head: HeadName = None,
    matrix: Annotated[bool, Option("--matrix", help="Score each head on each corpus.")] = False,
    against: Annotated[
        Path | None, Option(help="Another model, to compare by a paired test.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write results and hypotheses to this folder.")] = None,
    as_json: AsJson = False,
    allow_commands: AllowCommands = False,
) -> None:
    """Score a model on its run's test sets, or on other data."""
    from mctrain.cli.evaluate import Scorer, chosen_corpora
    from mctrain.cli.tables import print_scores
    from mctrain.inference.results import results_json, write_results

    scorer = Scorer(load_model(model), search)
    rival = Scorer(load_model(against), search) if against else None
    head = head or (scorer.model.heads[0] if matrix and data else None)
    chosen = chosen_corpora(scorer.model, data, part, head, allow_commands)
    evaluations = {corpus.name: scorer.score(corpus, own, matrix, rival) for corpus, own in chosen}
    if out:
        write_results(evaluations, out)
    if as_json:
        print(results_json(evaluations), end="")
    else:
        print_scores(evaluations)
    if any(evaluation.unreadable for evaluation in evaluations.values()):
        raise Exit(1)


@search_options()
def transcribe(
    search: SearchConfig,
    model: ModelPath,
    audio: Annotated[list[Path], Argument(help="Audio files, or folders of them.")],
    head: HeadName = None,
    format: Annotated[
        TextFormat, Option(help="text and json give a line for each file.")
    ] = TextFormat.text,
    out: Annotated[Path | None, Option(help="Write a file for each input to this folder.")] = None,
) -> None:
    """Print what is said in audio files. The exit status is 2 if any could not be read."""
    from mctrain.cli.transcribe import transcribe_paths

    if not transcribe_paths(load_model(model), audio, head, format, out, search):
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
) -> None:
    """Time each word of a corpus, and rank its texts by their fit."""
    from mctrain.cli.sources import open_corpus
    from mctrain.cli.tables import print_alignment_summary
    from mctrain.inference.align_corpus import align_corpus
    from mctrain.inference.aligner import Aligner

    require(0 <= (drop_worst or 0) < 1e12, "--drop-worst", "0 or more", drop_worst)
    aligner = Aligner.of(load_model(model).network, head, output)
    corpus = open_corpus(source, part, allow_commands)
    summary = align_corpus(aligner, corpus, out, format or ["jsonl"], drop_worst)
    print_alignment_summary(summary, out)
    if not summary.aligned:
        raise UserError("no utterance could be aligned.")


def average(
    checkpoints: Annotated[list[Path], Argument(help="Checkpoints of one model.")],
    out: Annotated[Path, Option(help="The checkpoint to write.")],
) -> None:
    """Write the mean of several checkpoints."""
    from mctrain.models.averaging import average
    from mctrain.models.checkpoint import FINAL_MODEL, write_checkpoint
    from mctrain.terminal import say

    given = {own.resolve() for path in checkpoints for own in (path, path / FINAL_MODEL)}
    if out.resolve() in given:
        raise UserError(f"--out {out} is one of the checkpoints. Choose another.")
    write_checkpoint(average(checkpoints), out)
    say(f"Wrote the mean of {len(checkpoints)} checkpoint(s) to {out}")


@search_options("chunk_ms", "left_context_ms")
def export(
    search: SearchConfig,
    model: ModelPath,
    out: Annotated[Path, Option(help="The folder to write to.")],
    head: HeadName = None,
    int8: Annotated[bool, Option("--int8", help="Write quantised files too.")] = False,
) -> None:
    """Write a head as ONNX files for sherpa-onnx. With --chunk-ms they stream."""
    from mctrain.export.sherpa import export
    from mctrain.inference.model import Model
    from mctrain.terminal import say

    network = Model.load(model).network
    chunking = search.chunking(network.encoder)
    for name, error in export(network, network.head(head), out, chunking, int8).items():
        say(f"{out / name} agrees with PyTorch to within {error:.1e}")
    kind = "online" if chunking else "offline"
    say(f"These and tokens.txt are for sherpa-onnx's {kind} transducer")
