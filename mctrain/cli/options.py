"""Arguments that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mctrain.errors import UserError

if TYPE_CHECKING:
    from mctrain.inference.model import Model

Overrides = Annotated[
    list[str] | None, Argument(help="Settings, such as +recipe=demo batch.max_seconds=60.")
]
ConfigDir = Annotated[Path | None, Option(help="A folder with your own recipe/NAME.yaml files.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that were edited, or that others wrote.")
]

SourceText = Annotated[str, Argument(metavar="SOURCE", help="A path, or {path: ..., part: ...}.")]
Part = Annotated[str | None, Option(help="Of a corpus that has several.")]
AllowCommands = Annotated[
    bool, Option("--allow-commands", help="Let manifests run the shell commands they hold.")
]

ModelPath = Annotated[
    Path, Argument(help="A checkpoint, a run folder, or a pretrained model's hub name or folder.")
]
HeadName = Annotated[str | None, Option(help="The head to use, if there are several.")]


def check_needs(needed: str, is_given: object, dependents: Mapping[str, object]) -> None:
    """Refuse each of `dependents` that is set, unless the option `needed` is given too."""
    for name, is_set in dependents.items():
        if is_set and not is_given:
            raise UserError(f"{name} does nothing without {needed}. Add that, or leave it out.")


def load_model(path: Path) -> "Model":
    import torch

    from mctrain.inference.model import Model

    return Model.load(path, "cuda" if torch.cuda.is_available() else "cpu")
