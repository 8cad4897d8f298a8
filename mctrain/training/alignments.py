"""Exports the alignments that a training step found, and draws a few in TensorBoard."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from torch import Tensor

from mctrain.config.schema import AlignmentsConfig
from mctrain.data.batch import Batch
from mctrain.files import write_lines
from mctrain.inference.alignment.result import Alignment
from mctrain.models.recognizer import Recognizer
from mctrain.reports.pictures import lattice_picture
from mctrain.training.module import CorpusLosses
from mctrain.training.schedule import ends_step


class AlignmentExport(pl.Callback):
    """Of the first rank's batch. Files are written while training goes on."""

    def __init__(self, config: AlignmentsConfig, folder: Path) -> None:
        self.config, self.folder = config, folder / "alignments"
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: Any, batch: Batch, batch_idx: int
    ) -> None:
        is_due = (trainer.global_step + 1) % (self.config.every_steps or 1) == 0
        module.keeps_paths = is_due and ends_step(trainer, batch_idx) and trainer.is_global_zero

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if module.keeps_paths:
            module.keeps_paths = False
            self._wait()
            parts = [part for part in outputs["losses"] if part.terms[0].paths]
            heads = [module.config.head_of(part.corpus) for part in parts]
            board = trainer.logger.experiment  # type: ignore[union-attr]
            self._writing = self._writer.submit(
                self._write, module.model, batch, parts, heads, trainer.global_step, board
            )

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._wait()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(
        self,
        model: Recognizer,
        batch: Batch,
        parts: list[CorpusLosses],
        heads: list[str],
        step: int,
        board: Any,
    ) -> None:
        lines: list[str] = []
        targets, frontend = batch.targets.tolist(), model.frontend
        for part, head in zip(parts, heads, strict=True):
            term = part.terms[0]
            for row, path, ranges in zip(part.rows.tolist(), term.paths, term.ranges, strict=True):
                if path is None:
                    continue
                inputs: Tensor = batch.inputs[row, : batch.input_lengths[row]]
                heard = frontend.seconds(inputs)
                # Times are of the cut as it was recorded, whatever its speed here.
                frame_seconds = model.encoder.frame_seconds * batch.seconds[row] / heard
                ids = targets[row][: len(path.frames)]
                found = Alignment.along(
                    path, ids, model.head(head).tokenizer, frame_seconds, batch.seconds[row]
                )
                if len(lines) < self.config.pictures:
                    frames = int(model.encoder.output_lengths(batch.input_lengths[row]))
                    picture = lattice_picture(
                        frontend.spectrogram(inputs.cpu()),
                        ranges[:frames].cpu().numpy(),
                        path.frames,
                    )
                    board.add_image(f"alignments/{len(lines)}", picture, step, dataformats="HWC")
                line = {"corpus": part.corpus, "id": batch.ids[row], **found.plain()}
                lines.append(json.dumps(line, ensure_ascii=False))
        write_lines(self.folder / f"step-{step}.jsonl", lines)
