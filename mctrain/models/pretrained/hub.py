"""Tells a hub name from a path, and downloads the model from Hugging Face."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mctrain.errors import UserError
from mctrain.models.pretrained.folder import CARD, WEIGHTS, Folder
from mctrain.terminal import say

PREFIX = "hf:"
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FAMILY_WORDS = re.compile("parakeet|wav2vec2|hubert|wavlm", re.IGNORECASE)
_USUAL_FOLDERS = re.compile(r"(run|exp|experiment|model|checkpoint|output|out|data|tmp)s?")
_FILE_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin", ".nemo", ".safetensors", ".onnx", ".json")


def hub_name(path: Path) -> str | None:
    """The model on the hub that `path` stands for, if any.

    A mistyped path must not be sent to the hub. So without the prefix `hf:`, a name must be
    OWNER/MODEL, where MODEL names a family that we read, and OWNER is nothing like a folder here.
    """
    name = path.as_posix()
    if name.startswith(PREFIX):
        if not _NAME.fullmatch(name := name.removeprefix(PREFIX).lstrip("/")):
            raise UserError(f"{path} is no hub name, such as {PREFIX}nvidia/parakeet-tdt-0.6b-v3.")
        return name
    if not (_NAME.fullmatch(name) and _FAMILY_WORDS.search(path.name)):
        return None
    is_local = path.parent.exists() or _USUAL_FOLDERS.fullmatch(path.parent.name)
    return None if is_local or path.suffix in _FILE_SUFFIXES else name


def download(name: str, check: Callable[[Folder], object]) -> Folder:
    """The model in Hugging Face's cache. Once it is there, the network is not used.

    `check` may refuse it by its small files, before the weights are fetched.
    """
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    def fetch(*patterns: str) -> Folder:
        try:
            return Folder(Path(snapshot_download(name, allow_patterns=list(patterns))), name)
        except Exception as error:  # its errors, and those of its HTTP client, share no base
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"it is no path here, and cannot be downloaded from Hugging Face: {cause}"
            ) from error

    try:
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            with suppress(UserError, KeyError):
                (folder := Folder(Path(config).parent, name)).weight_files()
                folder.feature_settings()
                if folder.has(CARD):  # which `transformers` does not fetch
                    return folder
        check(fetch("*.json", CARD))
        say(f"Fetching {name} from Hugging Face")
        return fetch("*.json", CARD, WEIGHTS, "model-*.safetensors")
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
