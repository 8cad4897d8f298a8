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
from mctrain.export import nemo_parts, parts
from mctrain.export.parts import Part
from mctrain.export.tokens import hotword_vocabulary, token_table
from mctrain.features.frontend import Frontend
from mctrain.files import atomic_path, write_lines
from mctrain.models.conformer import Conformer
from mctrain.models.ctc_output import CtcOutput
from mctrain.models.encoder import Chunking
from mctrain.models.fastconformer import FastConformer
from mctrain.models.head import Head, Output
from mctrain.models.predictors import StatelessPredictor
from mctrain.models.recognizer import Recognizer
from mctrain.models.transducer import Transducer
from mctrain.outputs import OutputGuard
from mctrain.terminal import say

TOKENS, VOCABULARY, NOTICE = "tokens.txt", "bpe.vocab", "NOTICE"
_WEIGHTS, _MAX_INLINE_BYTES = ".weights", 1.8e9  # an ONNX file holds at most 2 GB
_TOLERANCES = {".onnx": 1e-3, ".int8.onnx": 0.2}  # of the error's size, relative to the output's


def export(
    model: Recognizer,
    head: Head,
    output: Output,
    guard: OutputGuard,
    chunking: Chunking | None,
    int8: bool,
) -> dict[str, float]:
    """Write `output` of `head` to the guard's folder. Returns each network's largest error.

    With `chunking` the encoder streams. With `int8` each network has a quantised copy too.
    """
    folder, is_ctc, errors = guard.folder, isinstance(output, CtcOutput), {}
    tables = {TOKENS: token_table(head.tokenizer, is_ctc, isinstance(model.encoder, FastConformer))}
    credit = {}
    if origin := model.spec.origin:
        credit = {f"source_{key}": value for key, value in vars(origin).items() if value}
        tables[NOTICE] = [f"These files are derived from {origin}, whose terms apply to them."]
    if not is_ctc:
        tables[VOCABULARY] = hotword_vocabulary(head.tokenizer)
    with guard, TemporaryDirectory() as scratch, torch.no_grad(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        networks = _networks(model, output, chunking)
        suffixes = *_TOLERANCES, _WEIGHTS
        files = [folder / f"{part.name}{suffix}" for part in networks for suffix in suffixes]
        _check_tokens(folder, files, tables[TOKENS])
        guard.check([*files, *(folder / name for name in tables)])
        for part in networks:
            for path in _write(part, Path(scratch), credit, int8):
                errors[path.name] = error = _largest_error(part, path)
                if not error < _TOLERANCES["".join(path.suffixes)]:
                    raise UserError(
                        f"{path.name} differs from PyTorch by {error:.2g}, so nothing was written."
                    )
        for path in files:
            if Path(scratch, path.name).exists():
                with atomic_path(path) as target:
                    shutil.copyfile(Path(scratch, path.name), target)
            elif path.exists():
                path.unlink()
                say(f"Deleted {path}, which was of the earlier export")
        for name, lines in tables.items():
            write_lines(folder / name, lines)
    return errors


def _networks(model: Recognizer, output: Output, chunking: Chunking | None) -> list[Part]:
    if isinstance(output, CtcOutput) and not output.is_plain:
        raise UserError(
            "sherpa-onnx reads a CTC output by the standard topology, so it would misread LF-MMI "
            "or any other topology. Export a transducer or a standard CTC output."
        )
    if isinstance(output, Transducer) and output.durations != (*range(len(output.durations)),):
        raise UserError(
            "sherpa-onnx takes a TDT's durations to be 0, 1, 2 and so on, so it would misread "
            f"this head's, which are {list(output.durations)}."
        )
    if isinstance(encoder := model.encoder, FastConformer):
        if isinstance(output, Transducer):
            return nemo_parts.transducer(model, encoder, output)
        return [nemo_parts.ctc(model, encoder, output)]
    if not isinstance(encoder, Conformer):
        raise UserError(
            "only a Conformer or a Parakeet can be exported. This model's encoder is "
            f"{model.spec.encoder.kind}."
        )
    if model.frontend != Frontend():
        raise UserError(
            "only a model on sherpa-onnx's default features, 80 fbank bins at 16 kHz, can be "
            f"exported. This one has {model.frontend}."
        )
    if isinstance(output, Transducer):
        if output.durations or not isinstance(output.predictor, StatelessPredictor):
            raise UserError(
                "sherpa-onnx runs a TDT or an LSTM predictor only on Parakeet's features. On a "
                "Conformer, export a head with neither, or a CTC output."
            )
        projection = output.encoder_projection
        first = (
            parts.streaming_encoder(model, encoder, projection, chunking)
            if chunking
            else parts.offline_encoder(model, "encoder", projection, "conformer")
        )
        return [first, parts.decoder(output.predictor), parts.joiner(output)]
    if chunking:
        return [parts.streaming_ctc(model, encoder, output, chunking)]
    return [parts.offline_encoder(model, parts.CTC_FILE, output, "zipformer2_ctc")]


def _check_tokens(folder: Path, files: list[Path], tokens: list[str]) -> None:
    """A head's transducer and its CTC output may share a folder, as they share their tokens."""
    names = (*parts.TRANSDUCER_FILES, parts.CTC_FILE)
    others = [path for name in names if (path := folder / f"{name}.onnx") not in files]
    table = folder / TOKENS
    if not table.is_file() or table.read_bytes().splitlines() == list(map(str.encode, tokens)):
        return
    if other := next(filter(Path.exists, others), None):
        raise UserError(
            f"{other} needs the {TOKENS} beside it, which differs. Choose another folder."
        )


def _write(part: Part, folder: Path, credit: dict[str, str], int8: bool) -> Iterator[Path]:
    _trace(part, path := folder / f"{part.name}.onnx", credit)
    yield path
    if int8:
        yield _quantized(path)


def _trace(part: Part, path: Path, credit: dict[str, str]) -> None:
    """A large network's weights go into one file beside it, where torch would write hundreds."""
    onnx = optional_module("onnx", "export")
    with TemporaryDirectory() as scratch:
        with warnings.catch_warnings(action="ignore"):  # of what the check against PyTorch settles
            torch.onnx.export(
                part.network.eval(),
                part.trials[0],
                traced := str(Path(scratch, path.name)),
                input_names=list(part.inputs),
                output_names=list(part.outputs),
                dynamic_axes=part.inputs | part.outputs,
                opset_version=17,
                dynamo=False,
            )
        network = onnx.load(traced)
        is_large = sum(file.stat().st_size for file in Path(scratch).iterdir()) > _MAX_INLINE_BYTES
    metadata = {key: str(value) for key, value in part.metadata.items()}
    onnx.helper.set_model_props(network, metadata | credit)
    onnx.save(network, path, save_as_external_data=is_large, location=part.name + _WEIGHTS)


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


def loading_advice(model: Recognizer, output: Output, streams: bool) -> str:
    """The call of sherpa-onnx's Python API that loads the files."""
    is_nemo = isinstance(model.encoder, FastConformer)
    if isinstance(output, Transducer):
        call = 'transducer, with model_type="nemo_transducer"' if is_nemo else "transducer"
    elif isinstance(encoder := model.encoder, FastConformer):
        call = f"nemo_ctc, with feature_dim={encoder.mel_bins}"
    else:
        call = "zipformer2_ctc" if streams else "zipformer_ctc"
    return f"sherpa_onnx.{'Online' if streams else 'Offline'}Recognizer.from_{call}"
