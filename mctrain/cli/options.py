"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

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

ModelPath = Annotated[Path, Argument(help="A checkpoint, or a run folder.")]
HeadName = Annotated[str | None, Option(help="The head to use, if there are several.")]


def load_model(path: Path) -> "Model":
    import torch

    from mctrain.inference.model import Model

    return Model.load(path, "cuda" if torch.cuda.is_available() else "cpu")
