"""The `mctrain` command. Each subcommand imports what it needs, so that `--help` is instant."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from mctrain.cli import model_commands as models
from mctrain.cli import run_commands as runs
from mctrain.cli.eval_command import evaluate
from mctrain.errors import UserError

app = typer.Typer(
    help="Train one speech recogniser on many corpora at once.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("import")(runs.import_source)
app.command()(runs.check)
app.command()(runs.plan)
app.command()(runs.train)
app.command()(runs.report)
app.command("eval")(evaluate)
app.command()(models.transcribe)
app.command()(models.align)
app.command()(models.average)
app.command()(models.export)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"mctrain {version('mctrain')}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    log = logging.getLogger("mctrain")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Sayer()], False


class _Sayer(logging.Handler):
    """The lowest layers log, since they may not import the terminal's library."""

    def emit(self, record: logging.LogRecord) -> None:
        from mctrain.terminal import say

        say(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake ends in a short message and exit status 2."""
    gc.set_threshold(100_000)  # by default, collecting takes a fifth of the time of the imports
    atexit.register(gc.freeze)  # and a second at the end
    try:
        app(arguments, prog_name="mctrain")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
