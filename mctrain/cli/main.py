"""The `mctrain` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mctrain.errors import UserError

if TYPE_CHECKING:
    from mctrain.inference.model import Model

app = typer.Typer(
    help="Train one speech recogniser on many corpora at once.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None, Argument(help="Settings, such as +recipe=demo batch.max_seconds=60.")
]
ConfigDir = Annotated[Path | None, Option(help="A folder with your own recipe/NAME.yaml files.")]
ModelPath = Annotated[Path, Argument(help="A checkpoint, or a run folder.")]
HeadName = Annotated[str | None, Option(help="The head that decodes, if there are several.")]
OutputName = Annotated[
    str | None, Option(help="transducer, ctc or mmi. Default: the first it has.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]


class Format(StrEnum):
    text = "text"
    json = "json"


@app.command()
def train(
    overrides: Overrides = None,
    multirun: Annotated[bool, Option("--multirun", "-m", help="Sweep: KEY=A,B runs both.")] = False,
    config_dir: ConfigDir = None,
) -> None:
    """Train a model, or resume the run in run_dir."""
    from mctrain.cli.launch import run_one, run_sweep

    (run_sweep if multirun else run_one)(overrides or [], config_dir)


@app.command()
def plan(
    overrides: Overrides = None,
    epoch: Annotated[int, Option(min=0, max=10**9, help="The first is 0.")] = 0,
    ranks: Annotated[int, Option(min=1, max=10**4, help="How many devices share it.")] = 1,
    batches: Annotated[Path | None, Option(help="Write each batch's cuts to this file.")] = None,
    as_json: AsJson = False,
    config_dir: ConfigDir = None,
) -> None:
    """Show what an epoch would hold, without reading audio."""
    from mctrain.cli.compose import compose_config
    from mctrain.cli.plan import show_plan

    show_plan(compose_config(overrides or [], config_dir), epoch, ranks, batches, as_json)


@app.command("eval")
def evaluate(
    model: ModelPath,
    data: Annotated[str | None, Option(help="A path, or {path: ..., part: ...}.")] = None,
    head: HeadName = None,
    output: OutputName = None,
    out: Annotated[Path | None, Option(help="Write results and hypotheses to this folder.")] = None,
    as_json: AsJson = False,
    allow_commands: Annotated[
        bool, Option("--allow-commands", help="Let manifests run the shell commands they hold.")
    ] = False,
) -> None:
    """Score a model on its run's test sets, or on other data."""
    from mctrain.cli.evaluate import chosen_sets
    from mctrain.cli.tables import print_scores
    from mctrain.data.source import DataConfig
    from mctrain.inference.evaluation import results_json, write_results

    loaded = _load(model)
    sets = chosen_sets(loaded, data, head)
    evaluations = loaded.evaluate(sets, DataConfig(allow_commands=allow_commands), output)
    if out:
        write_results(evaluations, out)
    if as_json:
        print(results_json(evaluations), end="")
    else:
        print_scores(evaluations)


@app.command()
def transcribe(
    model: ModelPath,
    audio: Annotated[list[Path], Argument(help="Audio files.")],
    head: HeadName = None,
    output: OutputName = None,
    format: Annotated[Format, Option(help="Either gives a line for each file.")] = Format.text,
) -> None:
    """Print what is said in audio files."""
    loaded = _load(model)
    for path in audio:
        text = loaded.transcribe(path, head, output).text
        if format == Format.json:
            print(json.dumps({"audio": str(path), "text": text}, ensure_ascii=False))
        else:
            print(text if len(audio) == 1 else f"{path}\t{text}")


def _load(path: Path) -> "Model":
    import torch

    from mctrain.inference.model import Model

    return Model.load(path, "cuda" if torch.cuda.is_available() else "cpu")


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake ends in a short message and exit status 2."""
    try:
        app(arguments)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
