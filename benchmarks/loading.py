"""What one loader worker feeds, beside lhotse's usual set-up, and whether its memory stays flat.

python -m benchmarks.loading; docs/speed.md has the method.
"""

import time
from itertools import islice
from multiprocessing import active_children
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile
import torch

from benchmarks.harness.plain_trainer import usual_batches
from benchmarks.harness.speech import as_wav, librispeech
from mctrain.config.compose import load_config
from mctrain.data.export_cuts import write_cuts
from mctrain.prepare.setup import Setup
from mctrain.training.datamodule import MixDataModule

CUTS, EPOCHS = 200, 10


def feed(
    source: Path, epochs: int, *overrides: str
) -> tuple[float, list[tuple[float, int]], Setup]:
    """Audio seconds a second, and the worker's private MB and open files at each epoch's start."""
    config = load_config([f"corpora.x.train={source}", "data.workers=1", *overrides])
    setup = Setup.prepare(config)
    batches = iter(MixDataModule(config, setup, epochs).train_dataloader())
    next(batches)
    start, seconds, states = time.perf_counter(), 0.0, []
    for batch in batches:
        seconds += sum(batch.seconds)
        if batch.position.step == 1:
            process = Path(f"/proc/{active_children()[-1].pid}")
            private = (process / "smaps_rollup").read_text().split("Private_Dirty:")[1].split()[0]
            states.append((int(private) / 1000, len(list((process / "fd").iterdir()))))
    return seconds / (time.perf_counter() - start), states, setup


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        folder = Path(name)
        table = as_wav(librispeech(), folder, CUTS)
        rate, states, setup = feed(table, 1 + EPOCHS)
        noisy = feed(table, 1, f"noise.source={folder}")[0]
        write_cuts(setup.corpora[0], folder / "cuts.jsonl", None, features=False)
        batches = iter(usual_batches(folder / "cuts.jsonl", 100, workers=1))
        next(batches)
        start = time.perf_counter()
        seconds = sum(
            c.duration for batch in islice(batches, 15) for c in batch["supervisions"]["cut"]
        )
        usual = seconds / (time.perf_counter() - start)
        print("| Audio s a second | With noise | lhotse | Ratio |\n" + "|--:" * 4 + "|")
        print(f"| {rate:,.0f} | {noisy:,.0f} | {usual:,.0f} | {rate / usual:.1f} |\n")
        print(
            f"The worker's MB and open files: {states[1]} after one epoch, {states[-1]} after "
            f"{EPOCHS}"
        )
        for minutes in (1, 10):
            with soundfile.SoundFile(
                folder / "long.opus", "w", 16000, 1, "OPUS", format="OGG"
            ) as file:
                for number in range(5 * minutes):
                    file.write(
                        soundfile.read(folder / f"{number}.wav", 12 * 16000, fill_value=0)[0]
                    )
            rows = (
                f"long.opus,HI,{n * minutes * 0.5},{n * minutes * 0.5 + 4}\n" for n in range(100)
            )
            (folder / "opus.csv").write_text("audio,text,start,end\n" + "".join(rows))
            print(
                f"Segments of a {minutes}-minute Opus file: {feed(folder / 'opus.csv', 3)[0]:,.0f} "
                "audio s a second"
            )


if __name__ == "__main__":
    main()
