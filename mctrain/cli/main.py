"""The `mctrain` command. Each subcommand imports what it needs, so that `--help` is instant."""

import atexit
import gc
import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mctrain.cli import model_commands as models
from mctrain.cli import run_commands as runs
from mctrain.cli.cache_command import cache
from mctrain.cli.eval_command import evaluate
from mctrain.cli.segment_command import segment
from mctrain.cli.train_command import train
from mctrain.errors import UserError

app = typer.Typer(
    help="Train one speech recogniser on many corpora at once.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _StrictCommand(TyperCommand):
    """Refuses an option that takes one value and is given twice. Click would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            is_plain_flag = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_plain_flag):
                raise UserError(f"{option.opts[0]} is given {count} times, but takes one value.")
        return super().parse_args(ctx, args)


def _with_home_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """A shell leaves the ~ of `--out=~/x`, and of a quoted path, as it is."""

    def expanded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(expanded, value))
        return Path(expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    return run


_COMMANDS: dict[str, Callable[..., None]] = {
    "import": runs.import_source,
    "check": runs.check,
    "plan": runs.plan,
    "cache": cache,
    "train": train,
    "report": runs.report,
    "info": models.info,
    "eval": evaluate,
    "transcribe": models.transcribe,
    "align": models.align,
    "segment": segment,
    "average": models.average,
    "export": models.export,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_StrictCommand)(_with_home_expanded(_command))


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
