"""What one loader worker feeds, and how fast the feature cache fills, each beside lhotse.

python -m benchmarks.loading; docs/loading.md has the method.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import soundfile
import torch
from lhotse import CutSet, Fbank
from lhotse.dataset import K2SpeechRecognitionDataset, SpecAugment

from benchmarks.harness.plain_trainer import usual_batches
from benchmarks.harness.speech import librispeech
from mctrain.config.compose import load_config
from mctrain.data.export_cuts import write_cuts
from mctrain.data.feature_cache.fill import fill_cache
from mctrain.data.samplers import PlanSampler
from mctrain.training.datamodule import MixDataModule

CUTS, LONG_CUTS, BATCH_SECONDS, BATCHES, ROUNDS = 200, 50, 600, 4, 3
Work = Callable[[], float]  # returns its seconds of audio


def write_corpora(folder: Path) -> None:
    """`flac.tsv` lists utterances, and `opus.tsv` the segments of one long recording."""
    corpus = librispeech()
    flac, opus, start = ["audio\ttext"], ["audio\ttext\tstart\tend"], 0.0
    with soundfile.SoundFile(folder / "long.opus", "w", 16000, 1, "OPUS", format="OGG") as file:
        for number, utterance in enumerate(corpus.each(corpus.sample(CUTS).rows)):
            soundfile.write(folder / f"{number}.flac", samples := utterance.samples(), 16000)
            flac.append(f"{number}.flac\t{utterance.text}")
            if number < LONG_CUTS:
                file.write(samples)
                end = start + len(samples) / 16000
                opus.append(f"long.opus\t{utterance.text}\t{start}\t{end}")
                start = end
    for name, rows in (("flac", flac), ("opus", opus)):
        (folder / f"{name}.tsv").write_text("\n".join(rows))


def data_module(table: Path, *overrides: str) -> MixDataModule:
    settings = [f"corpora.x.train={table}", f"data.cache_dir={table.parent}/cache", *overrides]
    data = MixDataModule(load_config([*settings, f"batch.max_seconds={BATCH_SECONDS}"]))
    data.prepare_data()
    data.setup("fit")
    return data


def sent(batches: Iterable[object]) -> list[object]:
    """The batches, after the copy into shared memory that a worker makes of each."""
    return [ForkingPickler.loads(ForkingPickler.dumps(batch)) for batch in batches]


def our_worker(data: MixDataModule, leaves_features: bool) -> Work:
    dataset, setup = replace(data.dataset, leaves_features=leaves_features), data.prepared
    sampler = PlanSampler(setup.corpora, setup.planner, parses=False)
    requests = list(islice(sampler.epoch(0), BATCHES))
    return lambda: sum(sum(sent([dataset[request]])[0].seconds) for request in requests)


def lhotse_worker(manifest: Path, is_stored: bool = False) -> Work:
    loader = usual_batches(manifest, BATCH_SECONDS, workers=0)
    dataset, chosen = loader.dataset, list(islice(loader.sampler, BATCHES))
    if is_stored:
        dataset = K2SpeechRecognitionDataset(input_transforms=[SpecAugment(time_warp_factor=None)])

    def work() -> float:
        for cuts in chosen:
            sent([dataset[cuts]["inputs"]])
        return sum(cut.duration for cuts in chosen for cut in cuts)

    return work


def manifest_of(data: MixDataModule, path: Path, features: bool = False) -> Path:
    write_cuts(data.prepared.corpora[0], path, None, features)
    return path


def lhotse_fill(manifest: Path) -> float:
    path = Path(mkdtemp(dir=manifest.parent), "features")
    cuts = CutSet.from_file(manifest).compute_and_store_features(Fbank(), path, progress_bar=False)
    return sum(cut.duration for cut in cuts)


def rates(*works: Work) -> np.ndarray:
    """Audio seconds for each CPU second: the medians of rounds in which all take turns."""
    table = np.zeros((ROUNDS, len(works)))
    for row in table:
        for column, work in enumerate(works):
            start = time.process_time()
            row[column] = work() / (time.process_time() - start)
    return np.median(table, axis=0)


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        write_corpora(folder := Path(name))
        flac, opus = (data_module(folder / f"{kind}.tsv") for kind in ("flac", "opus"))
        noise = f"noise.source={folder}/flac.tsv"
        noisy = data_module(folder / "flac.tsv", noise)
        cached = data_module(folder / "flac.tsv", "features.cache=fill")
        cached_noisy = data_module(folder / "flac.tsv", noise, "features.cache=fill")
        stored = manifest_of(flac, folder / "stored.jsonl", features=True)
        segments, setup = manifest_of(opus, folder / "opus.jsonl"), opus.prepared
        tables = {
            lhotse_worker(stored, is_stored=True): {
                "From the cache, for a GPU": our_worker(cached, True),
                "The same with noise": our_worker(cached_noisy, True),
                "From the cache, all in the worker": our_worker(cached, False),
            },
            lhotse_worker(manifest_of(flac, folder / "flac.jsonl")): {
                "From FLAC, for a GPU": our_worker(flac, True),
                "The same with noise": our_worker(noisy, True),
                "From FLAC, all in the worker": our_worker(flac, False),
            },
            lhotse_worker(segments): {"From long Opus, for a GPU": our_worker(opus, True)},
            lambda: lhotse_fill(segments): {
                "Filling the cache from long Opus": lambda: (
                    fill_cache(setup.corpora, setup.spec.frontend, mkdtemp(dir=folder), 0).seconds
                )
            },
        }
        print("| | mctrain | lhotse | Ratio |\n|---|--:|--:|--:|")
        for baseline, rows in tables.items():
            theirs, *ours = rates(baseline, *rows.values())
            for label, rate in zip(rows, ours, strict=True):
                print(f"| {label} | {rate:,.0f} | {theirs:,.0f} | {rate / theirs:.1f} |")


if __name__ == "__main__":
    main()
