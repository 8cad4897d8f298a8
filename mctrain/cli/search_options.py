"""The options that set a search, for each command that takes them."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mctrain.decoding.search_config import SearchConfig

Command = Callable[..., None]

_OPTIONS: dict[str, tuple[Any, str]] = {
    "output": (str | None, "transducer, ctc or mmi. Default: the first that the head has."),
    "beam": (int, "1 is greedy search."),
    "n_best": (int, "Give this many hypotheses in JSON. At most the beam."),
    "lm": (Path | None, "An ARPA file, or a text file to train an n-gram model on."),
    "lm_weight": (float, "Of the language model's log-probability."),
    "token_bonus": (float, "For each token, with --lm."),
    "phrases": (Path | None, "A file of phrases to boost, one on each line."),
    "boost": (float, "For each token of a phrase."),
    "blank_penalty": (float, "Taken off blank's score, so that fewer words are dropped."),
    "detect_speech": (bool, "Write nothing where a detector finds no speech."),
    "chunk_ms": (int | None, "Stream, in chunks of this length, such as 320."),
    "left_context_ms": (int, "What a stream remembers."),
}


def search_options(*only: str) -> Callable[[Command], Command]:
    """Give a command an option for each field of SearchConfig. It gets them all as `search`."""
    options = list(map(_option, only or _OPTIONS))

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            values = {option.name: arguments.pop(option.name) for option in options}
            given = {name: value for name, value in values.items() if value is not None}
            search = SearchConfig(**given)
            search.check_used(given)
            command(search=search, **arguments)

        others = [p for p in signature(command).parameters.values() if p.name != "search"]
        run.__signature__ = Signature(others + options)  # type: ignore[attr-defined]
        return run

    return decorate


def _option(name: str) -> Parameter:
    """Its default is None, so that a value that was typed can be told from one that was not."""
    (kind, meaning), default = _OPTIONS[name], getattr(SearchConfig, name)
    option = Option(help=meaning if default is None else f"{meaning} Default: {default}.")
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
