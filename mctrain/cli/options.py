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

SourceText = Annotated[str, Argument(metavar="SOURCE", help="A path, or {path: ..., part: ...}.")]
Part = Annotated[str | None, Option(help="Of a corpus that has several.")]
AllowCommands = Annotated[
    bool, Option("--allow-commands", help="Let manifests run the shell commands they hold.")
]

ModelPath = Annotated[Path, Argument(help="A checkpoint, or a run folder.")]
HeadName = Annotated[str | None, Option(help="The head to use, if there are several.")]

# The fields of SearchConfig, which has their defaults.
OutputName = Annotated[
    str | None, Option(help="transducer, ctc or mmi. Default: the first it has.")
]
Beam = Annotated[int | None, Option(help="1 is greedy search. Default: 4.")]
NBest = Annotated[int | None, Option(help="Give this many hypotheses in JSON. At most the beam.")]
Lm = Annotated[
    Path | None, Option(help="An ARPA file, or a text file to train an n-gram model on.")
]
LmWeight = Annotated[float | None, Option(help="Default: 0.15.")]
TokenBonus = Annotated[float | None, Option(help="For each token, with --lm. Default: 1.")]
Phrases = Annotated[Path | None, Option(help="A file of phrases to boost, one on each line.")]
Boost = Annotated[float | None, Option(help="For each token of a phrase. Default: 1.5.")]
ChunkMs = Annotated[int | None, Option(help="Stream, in chunks of this length, such as 320.")]
LeftContextMs = Annotated[int | None, Option(help="What a stream remembers. Default: 2560.")]


def search_settings(arguments: dict[str, object]) -> dict:
    """Those of a command's arguments that set the search."""
    from mctrain.inference.search import SearchConfig

    return {
        name: value for name in vars(SearchConfig()) if (value := arguments.get(name)) is not None
    }


def load_model(path: Path) -> "Model":
    import torch

    from mctrain.inference.model import Model

    return Model.load(path, "cuda" if torch.cuda.is_available() else "cpu")
