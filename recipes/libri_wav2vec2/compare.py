"""Sets a libri_wav2vec2 model beside its encoder's own CTC output: in WER, and in word times.

python recipes/libri_wav2vec2/compare.py RUN_DIR LJSPEECH_DIR
"""

import sys
from pathlib import Path

import numpy as np
import soxr
import torch
from praatio.textgrid import openTextgrid
from torchaudio.functional import forced_align, merge_tokens
from transformers import AutoModelForCTC, AutoProcessor

import mctrain
from mctrain.data.audio import Utterance
from mctrain.data.corpus import Corpus
from mctrain.data.source import DataConfig, Source
from mctrain.evaluation.scoring import Score

RATE, FRAME_SECONDS = 16000, 0.02


class Original:
    def __init__(self, name: str) -> None:
        self.network = AutoModelForCTC.from_pretrained(name)
        self.processor = AutoProcessor.from_pretrained(name)

    @torch.inference_mode()
    def log_probs(self, utterance: Utterance) -> torch.Tensor:
        audio = soxr.resample(utterance.samples(), utterance.sample_rate, RATE)
        inputs = self.processor(audio, sampling_rate=RATE, return_tensors="pt")
        return self.network(**inputs).logits.log_softmax(-1)

    def transcribe(self, utterance: Utterance) -> str:
        return self.processor.batch_decode(self.log_probs(utterance).argmax(-1))[0]

    def spans(self, utterance: Utterance, words: list[str]) -> list[tuple[float, float]]:
        tokens = self.processor.tokenizer(" ".join(words).upper(), return_tensors="pt").input_ids
        units, scores = forced_align(self.log_probs(utterance), tokens)
        letters, first, found = merge_tokens(units[0], scores[0]), 0, []
        for word in words:
            start, end = letters[first].start, letters[first + len(word) - 1].end
            found.append((start * FRAME_SECONDS, end * FRAME_SECONDS))
            first += len(word) + 1
        return found


def main() -> None:
    model, folder = mctrain.load(sys.argv[1]), Path(sys.argv[2]).absolute()
    original = Original(model.network.spec.encoder.name)
    clips, truth, ours, theirs = Corpus.open("lj", [Source(str(folder))], DataConfig()), [], [], []
    for utterance in clips.each(clips.rows):
        grid = openTextgrid(str(folder / f"TextGrid/{utterance.cut.id}.TextGrid"), False, "silence")
        intervals = grid.getTier("words").entries
        words = [interval.label for interval in intervals]
        if all(word.replace("'", "").isalpha() for word in words):
            truth += [interval[:2] for interval in intervals]
            found = model.align(folder / f"wavs/{utterance.cut.id}.wav", " ".join(words), "libri")
            ours += [(word.start, word.end) for word in found.words]
            theirs += original.spans(utterance, words)
    for name, spans in (("mctrain", ours), ("torchaudio", theirs)):
        errors = 1000 * np.abs(np.subtract(spans, truth))
        starts, ends = np.median(errors, axis=0)
        print(
            f"{name}: median error {np.median(errors):.0f} ms ({starts:.0f} at starts, {ends:.0f} "
            f"at ends), {len(truth)} words",
            flush=True,
        )
    test = Corpus.for_evaluation("libri", model.evaluation_sets["libri"], DataConfig())
    score = sum((Score.of(u.text, original.transcribe(u)) for u in test.each(test.rows)), Score())
    print(
        f"The encoder's own CTC output: {score.wer:.2f}% WER, {score.errors} errors in "
        f"{score.words} words"
    )


if __name__ == "__main__":
    main()
