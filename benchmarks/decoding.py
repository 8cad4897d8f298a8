"""Search and alignment as multiples of the encoder's forward pass, and `transcribe` beside sherpa.

python -m benchmarks.decoding [MODEL HEAD FOLDER]; docs/speed.md has the method. Without arguments
it makes an untrained medium model, whose blank is tuned to leave LibriSpeech's rate of tokens.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import mctrain
from benchmarks.harness.meters import describe, seconds
from benchmarks.harness.speech import LIBRISPEECH, as_wav, librispeech
from mctrain.config.compose import load_config
from mctrain.data.soundfiles import audio_files
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.export.sherpa import export
from mctrain.inference.alignment.aligner import Aligner
from mctrain.inference.encoding import Padded, encode
from mctrain.inference.reading import whole_input
from mctrain.inference.transcription import Transcriber
from mctrain.models.checkpoint import pack, write_checkpoint
from mctrain.models.recognizer import Recognizer
from mctrain.prepare.setup import Setup

CPU, FILES, SAMPLE_SECONDS, TOKENS_PER_FRAME = torch.device("cpu"), 200, 400, 0.2
RUNS = 3
SHERPA = """
import sys, sherpa_onnx, soundfile
folder, threads, method, *paths = sys.argv[1:]
names = [f"{folder}/{n}" for n in ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt")]
model = sherpa_onnx.OfflineRecognizer.from_transducer(*names, int(threads), decoding_method=method)
paths.sort(key=lambda path: soundfile.info(path).frames)
for first in range(0, len(paths), 8):
    streams = [model.create_stream() for _ in paths[first : first + 8]]
    for stream, path in zip(streams, paths[first:]):
        stream.accept_waveform(*soundfile.read(path, dtype="float32")[::-1])
    model.decode_streams(streams)
    print(*(stream.result.text for stream in streams), sep="\\n")
"""


@torch.no_grad()
def untrained(path: Path) -> Path:
    torch.manual_seed(0)
    model = Recognizer(
        Setup.prepare(load_config([f"corpora.x.train={LIBRISPEECH}", "encoder=medium"])).spec
    ).eval()
    model.input_mean[...], model.input_std[...] = -6, 4
    corpus, output = librispeech(), model.head(None).output()
    output.joiner.weight *= 30  # as sure of itself as a trained one
    batch = Padded.of(encode(model, [u.load(model.frontend) for u in corpus.each(corpus.rows[:3])]))
    for halvings in range(10):
        hypotheses = Search(model.head(None), SearchConfig(beam=1))(batch.frames, batch.lengths)
        too_many = sum(len(x.tokens) for x in hypotheses) > TOKENS_PER_FRAME * batch.lengths.sum()
        output.joiner.bias[0] += (20 if too_many else -20) / 2**halvings
    write_checkpoint(pack(model, {}), path)
    return path


@torch.inference_mode()
def against_the_encoder(model: Recognizer, head: str | None, paths: list[Path]) -> None:
    searches = {
        beam: Transcriber(model, Search(model.head(head), SearchConfig(beam=beam)), False)
        for beam in (1, 4)
    }
    inputs: list[torch.Tensor] = []
    while paths and sum(map(model.frontend.seconds, inputs)) < SAMPLE_SECONDS:
        inputs.append(whole_input(paths.pop(), model.frontend))
    tokens = [best.tokens for best in searches[1].inputs([x] for x in inputs)]
    durations, aligner = list(map(model.frontend.seconds, inputs)), Aligner.of(model, head)
    encoded = encode(model, inputs)
    work: dict[str, Callable[[], object]] = {
        "Encoder": lambda: encode(model, inputs),
        "Greedy": lambda: searches[1].search_all(encoded),
        "Beam 4": lambda: searches[4].search_all(encoded),
        "Aligning": lambda: aligner.align_encoded(encoded, tokens, durations),
    }
    times = [[seconds(part, CPU) for part in work.values()] for _ in range(RUNS)]
    encoder, *others = np.median(times, axis=0)
    print(f"{describe(CPU)}, {sum(durations):.0f} s of audio, {sum(map(len, tokens))} tokens\n")
    print("| Encoder, audio s a second | Greedy | Beam 4 | Aligning |\n" + "|--:" * 4 + "|")
    print(
        f"| {sum(durations) / encoder:,.0f} |",
        *(f"{1 + elapsed / encoder:.2f} |" for elapsed in others),
        end="\n\n",
    )


def against_sherpa(checkpoint: Path, head: str, folder: Path, scratch: Path) -> None:
    def run(*command: object) -> float:
        arguments = [sys.executable, *map(str, command)]
        return seconds(
            lambda: subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL), CPU
        )

    model = mctrain.load(checkpoint, "cpu").network
    export(model, model.head(head), scratch, None, int8=False)
    print("| Search | mctrain, s | sherpa-onnx, s | Ratio |\n|---" + "|--:" * 3 + "|")
    for beam, method in ((1, "greedy_search"), (4, "modified_beam_search")):
        command = "-m", "mctrain", "transcribe", checkpoint, folder, "--head", head, "--beam", beam
        peer = "-c", SHERPA, scratch, torch.get_num_threads(), method, *audio_files(folder)
        ours, theirs = np.median([(run(*command), run(*peer)) for _ in range(RUNS)], axis=0)
        print(f"| Beam {beam} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |")


def main() -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if sys.argv[1:]:
            checkpoint, head, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
        else:
            checkpoint, head = untrained(scratch / "model.ckpt"), "x"
            folder = as_wav(librispeech(), scratch / "audio", FILES).parent
        against_the_encoder(mctrain.load(checkpoint).network, head, audio_files(folder))
        against_sherpa(checkpoint, head, folder, scratch)


if __name__ == "__main__":
    main()
