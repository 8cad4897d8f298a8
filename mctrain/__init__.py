"""Train one speech recogniser on many corpora at once."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mctrain.inference.model import Model


def load(path: str | PathLike[str], device: str = "cpu") -> "Model":
    """Load a checkpoint, or the final model of a run folder."""
    # Imported here, so that `import mctrain.losses` needs nothing of the rest.
    from mctrain.inference.model import Model

    return Model.load(path, device)
