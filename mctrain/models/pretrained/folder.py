"""A pretrained model's files. Only JSON, safetensors and the model card are ever read."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from mctrain.errors import UserError
from mctrain.models.recognizer import ModelSpec, Origin
from mctrain.run_files import FINAL_MODEL

Converted = tuple[ModelSpec, dict[str, Tensor]]
WEIGHTS, _SHARD_INDEX, CARD = "model.safetensors", "model.safetensors.index.json", "README.md"
_LICENCE = re.compile(r"""^license:[\s"'\[-]*([\w.-]+)""", re.MULTILINE)  # in the card's header


@dataclass(frozen=True)
class Folder:
    path: Path
    hub_name: str | None = None

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / "config.json").is_file() and not (path / FINAL_MODEL).exists()

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def json(self, name: str) -> dict[str, Any]:
        if not self.has(name):
            raise UserError(f"it has no {name}.")
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (TypeError, ValueError) as error:
            raise UserError(f"its {name} is not a JSON object: {error}") from error

    def feature_settings(self) -> dict[str, Any]:
        """Version 5 of `transformers` moved them to another file."""
        if self.has("preprocessor_config.json"):
            return self.json("preprocessor_config.json")
        return self.json("processor_config.json")["feature_extractor"]

    def weight_files(self) -> list[Path]:
        names = {WEIGHTS}
        if self.has(_SHARD_INDEX) and not self.has(WEIGHTS):
            names = {Path(name).name for name in self.json(_SHARD_INDEX)["weight_map"].values()}
        for name in names:
            if not self.has(name):
                raise UserError(
                    f"it has no {name}. Weights are read only as safetensors, since other formats "
                    "can hold code. `save_pretrained` of transformers writes them."
                )
        return [self.path / name for name in sorted(names)]

    def weights(self) -> dict[str, Tensor]:
        """In float32. If that is how they are stored, they are mapped and not read."""
        from safetensors.torch import load_file

        shards = map(load_file, self.weight_files())
        return {name: tensor.float() for shard in shards for name, tensor in shard.items()}

    def origin(self) -> Origin:
        card = (self.path / CARD).read_text("utf-8", "replace") if self.has(CARD) else ""
        licence = match[1] if (match := _LICENCE.search(card)) else None
        if self.hub_name:  # a snapshot's folder is named after its commit
            return Origin(self.hub_name, licence, self.path.name)
        return Origin(self.path.resolve().name, licence)
