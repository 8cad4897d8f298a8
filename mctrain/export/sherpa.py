"""Writes a head's files, and checks them against PyTorch before they take their places."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from mctrain.errors import UserError, optional_module
from mctrain.export import parts
from mctrain.export.parts import Part
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_path, write_lines
from mctrain.models.conformer import Conformer
from mctrain.models.encoder import Chunking
from mctrain.models.head import Head
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer

_TOLERANCES = {".onnx": 1e-3, ".int8.onnx": 0.2}  # of the error's size, relative to the output's


def export(
    model: Recognizer, head: Head, folder: Path, chunking: Chunking | None, int8: bool
) -> dict[str, float]:
    """Returns each network file's largest relative error. With `chunking` the encoder streams."""
    encoder, output = model.encoder, head.output()
    if not isinstance(encoder, Conformer) or model.frontend != Frontend():
        raise UserError(
            "only a Conformer on 80 fbank bins at 16 kHz, which sherpa-onnx computes, can be "
            f"exported. This model's encoder is {model.spec.encoder.kind}."
        )
    if not isinstance(output, Transducer):
        raise UserError(f"head {head.name} has no transducer output, which is what is exported.")
    errors = {}
    with TemporaryDirectory() as scratch, torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        first = (
            parts.streaming_encoder(model, encoder, output, chunking)
            if chunking
            else parts.offline_encoder(model, output)
        )
        networks = first, parts.decoder(output), parts.joiner(output)
        for part in networks:
            for path in _write(part, Path(scratch), int8):
                errors[path.name] = error = _largest_error(part, path)
                if not error < _TOLERANCES["".join(path.suffixes)]:
                    raise UserError(
                        f"{path.name} differs from PyTorch by {error:.2g}, so nothing was written."
                    )
        for part in networks:  # left by another head's export, they would not match the tokens
            (folder / f"{part.name}.int8.onnx").unlink(missing_ok=True)
        for name in errors:
            with atomic_path(folder / name) as target:
                shutil.copyfile(Path(scratch, name), target)
    symbols = list(head.tokenizer.pieces)
    symbols[head.tokenizer.unknown] = "<unk>"
    write_lines(folder / "tokens.txt", (f"{symbol} {n}" for n, symbol in enumerate(symbols)))
    return errors


def _write(part: Part, folder: Path, int8: bool) -> Iterator[Path]:
    onnx, path = optional_module("onnx", "export"), folder / f"{part.name}.onnx"
    with warnings.catch_warnings(action="ignore"):  # of what the check against PyTorch settles
        torch.onnx.export(
            part.network.eval(),
            part.trials[0],
            path,
            input_names=list(part.inputs),
            output_names=list(part.outputs),
            dynamic_axes=part.inputs | part.outputs,
            opset_version=17,
            dynamo=False,
        )
    network = onnx.load(path)
    onnx.helper.set_model_props(network, {key: str(value) for key, value in part.metadata.items()})
    onnx.save(network, path)
    yield path
    if int8:
        yield _quantized(path)


def _quantized(path: Path) -> Path:
    optional_module("onnxruntime", "export")
    from onnxruntime.quantization import quantize_dynamic

    small = path.with_suffix(".int8.onnx")
    logging.disable(logging.WARNING)  # it advises a step that dynamic quantisation does not need
    try:
        # 7-bit weights cannot overflow on processors that lack VNNI.
        quantize_dynamic(path, small, ["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
    return small


def _largest_error(part: Part, path: Path) -> float:
    runtime = optional_module("onnxruntime", "export")
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    errors = []
    for inputs in part.trials[1:]:
        outputs = part.network(*inputs)
        expected = outputs if isinstance(outputs, tuple) else [outputs]
        feed = {name: x.numpy() for name, x in zip(part.inputs, inputs, strict=True)}
        for ours, theirs in zip(expected, session.run(None, feed), strict=True):
            gap = np.linalg.norm(theirs - ours.numpy()) if theirs.shape == ours.shape else np.inf
            errors.append(gap / max(float(ours.double().norm()), 1e-9))
    return float(np.max(errors))
