"""Writes api.md from the signatures and docstrings of the public names."""

import ast
import inspect
import pkgutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import dedent

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

`python docs/make_api.py` makes this page from the code. Names that are not here may change.
A mistake in settings or data raises `mctrain.errors.UserError`, which is a `ValueError`.

Axes: B utterances, T frames, U tokens, V vocabulary (blank is 0), R band width, J joiner width,
D encoder width, or in the losses a TDT's durations.
"""
# A module stands for all of its `__all__`. `Class:a,b` shows only those of its methods.
SECTIONS = {
    "Using a model": [
        "mctrain.load",
        "mctrain.inference.model.Model:heads,transcribe,transcribe_all,stream,align",
        "mctrain.decoding.search_config.SearchConfig:",
        "mctrain.decoding.hypothesis.Hypothesis",
        "mctrain.decoding.hypothesis.Word",
        "mctrain.inference.alignment.result.Alignment:",
        "mctrain.inference.alignment.result.Token",
        "mctrain.inference.stream.Stream:push,finish",
    ],
    "Training": [
        "mctrain.load_config",
        "mctrain.train",
        "mctrain.training.run.Outcome",
        "mctrain.MixDataModule:__init__",
        "mctrain.MultiCorpusModule:__init__,from_config,save",
        "mctrain.read_checkpoint",
    ],
    "Plug-ins": [
        "mctrain.register_encoder",
        "mctrain.EncoderConfig",
        "mctrain.Encoder",
        "mctrain.register_objective",
        "mctrain.Objective",
        "mctrain.models.objective.Rows",
        "mctrain.register_reader",
        "mctrain.data.readers.Reader",
        "mctrain.data.readers.Clip:",
    ],
    "Losses": ["mctrain.losses"],
    "Lattices and best paths": ["mctrain.lattice"],
    "Graphs": ["mctrain.graphs"],
}


def page() -> str:
    parts = [INTRODUCTION]
    for title, entries in SECTIONS.items():
        parts.append(f"## {title}\n")
        for name, has_list, methods in (entry.partition(":") for entry in _expanded(entries)):
            source = dedent(inspect.getsource(pkgutil.resolve_name(name)))
            shown = methods.split(",") if has_list else None
            stub = "\n".join(_stub(ast.parse(source).body[0], source.splitlines(), shown))
            parts.append(f"### `{name}`\n\n```python\n{stub}\n```\n")
    return "\n".join(parts)


def _expanded(entries: list[str]) -> Iterator[str]:
    for entry in entries:
        if ":" in entry or not inspect.ismodule(pkgutil.resolve_name(entry)):
            yield entry
        else:
            module = import_module(entry)
            yield from (f"{entry}.{n}" for n in module.__all__ if callable(getattr(module, n)))


def _stub(
    node: ast.ClassDef | ast.FunctionDef, lines: list[str], methods: list[str] | None = None
) -> Iterator[str]:
    """The source of a definition without its code: signature, docstring, fields and methods."""
    first, top = node.body[0], min(part.lineno for part in (node, *node.decorator_list))
    has_docstring = ast.get_docstring(node) is not None
    header = "\n".join(
        lines[top - 1 : first.end_lineno if has_docstring else _top(first, lines) - 1]
    )
    if isinstance(node, ast.FunctionDef):
        yield header if has_docstring else f"{header} ..."
        return
    yield header
    is_after_docstring = has_docstring
    for member in node.body:
        if isinstance(member, ast.AnnAssign | ast.Assign):
            if not lines[member.lineno - 1].lstrip().startswith("_"):
                yield from [""] if is_after_docstring else []
                yield from lines[_top(member, lines) - 1 : member.end_lineno]
                is_after_docstring = False
        elif isinstance(member, ast.FunctionDef):
            is_public = member.name == "__init__" or not member.name.startswith("_")
            if is_public if methods is None else member.name in methods:
                yield ""
                yield from _stub(member, lines)


def _top(node: ast.stmt, lines: list[str]) -> int:
    """The number of a statement's first line, with any comment just above it."""
    number = node.lineno
    while lines[number - 2].lstrip().startswith("#"):
        number -= 1
    return number


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
