"""The command that trains."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from mctrain.cli.options import ConfigDir, Overrides, Overwrite, check_needs
from mctrain.errors import UserError

Shown = StrEnum("Shown", ["job"])


def train(
    overrides: Overrides = None,
    multirun: Annotated[bool, Option("--multirun", "-m", help="Sweep: KEY=A,B runs both.")] = False,
    config_dir: ConfigDir = None,
    cfg: Annotated[
        Shown | None, Option("--cfg", "-c", help="Print the composed config, and do not train.")
    ] = None,
    resolve: Annotated[bool, Option("--resolve", hidden=True)] = False,  # Hydra's. It always does
    overwrite: Overwrite = False,
) -> None:
    """Train a model, or resume the run in run_dir."""
    check_needs("--cfg", cfg, {"--resolve": resolve})
    if cfg and multirun:
        raise UserError("--cfg shows the config of one run. Leave --multirun out.")
    if cfg:
        from mctrain.config.compose import config_text

        print(config_text(overrides or [], config_dir), end="")
        return
    from mctrain.cli.launch import run_one, run_sweep

    (run_sweep if multirun else run_one)(overrides or [], config_dir, overwrite)
