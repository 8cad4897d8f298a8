"""Exports the alignments that a training step found, and draws a few in TensorBoard."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import TensorBoardLogger

from mctrain.data.batch import Batch
from mctrain.files import write_lines
from mctrain.inference.alignment.result import Alignment
from mctrain.reports.pictures import lattice_picture
from mctrain.run_files import ALIGNMENTS
from mctrain.training.module import MultiCorpusModule
from mctrain.training.objectives import HeadLosses


class AlignmentExport(pl.Callback):
    """Of the first rank's batch, every `alignments.every_steps`. Files are written meanwhile.

    Args:
        folder: The run folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder / ALIGNMENTS
        self._writing: Future[None] | None = None

    def on_train_start(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._writer = ThreadPoolExecutor(1)

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: MultiCorpusModule, batch: Batch, batch_idx: int
    ) -> None:
        is_due = (trainer.global_step + 1) % (module.config.alignments.every_steps or 1) == 0
        ends_step = (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        module.keeps_paths = is_due and ends_step and trainer.is_global_zero

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: MultiCorpusModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        if module.keeps_paths:
            module.keeps_paths = False
            self._wait()
            heads = [head for head in outputs["losses"] if head.terms[0].paths]
            boards = [x.experiment for x in trainer.loggers if isinstance(x, TensorBoardLogger)]
            job = module, batch, heads, trainer.global_step, boards
            self._writing = self._writer.submit(self._write, *job)

    def on_train_end(self, trainer: pl.Trainer, module: MultiCorpusModule) -> None:
        self._wait()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(
        self,
        module: MultiCorpusModule,
        batch: Batch,
        heads: list[HeadLosses],
        step: int,
        boards: list[Any],
    ) -> None:
        lines: list[str] = []
        model, targets = module.model, batch.targets.tolist()
        for head in heads:
            term, tokenizer = head.terms[0], model.head(head.head).tokenizer
            rows = zip(head.rows, head.frames.tolist(), term.paths, term.ranges, strict=True)
            for row, frames, path, ranges in rows:
                if path is None:
                    continue
                inputs, seconds = batch.row_inputs(row), batch.seconds[row]
                # Times are of the cut as it was recorded, whatever its speed here.
                frame_seconds = (
                    model.encoder.frame_seconds * seconds / model.frontend.seconds(inputs)
                )
                ids = targets[row][: len(path.frames)]
                alignment = Alignment.along(path, ids, tokenizer, frame_seconds, seconds)
                for board in boards if len(lines) < module.config.alignments.pictures else ():
                    spectrogram = model.frontend.spectrogram(inputs.cpu())
                    picture = lattice_picture(
                        spectrogram, ranges[:frames].cpu().numpy(), path.frames
                    )
                    board.add_image(f"alignments/{len(lines)}", picture, step, dataformats="HWC")
                line = {"corpus": batch.origins[row], "id": batch.ids[row], **alignment.plain()}
                lines.append(json.dumps(line, ensure_ascii=False))
        write_lines(self.folder / f"step-{step}.jsonl", lines)
