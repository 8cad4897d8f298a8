"""Keeps a frozen encoder's output for each cut, so that it is computed once."""

from collections.abc import Hashable
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mctrain.config.schema import Config
from mctrain.data.batch import Batch
from mctrain.models.recognizer import Recognizer


class StoredOutputs:
    """They stay on the device, so no step waits for a copy. What does not fit is computed anew."""

    def __init__(self, model: Recognizer, max_bytes: float) -> None:
        self._model, self._free_bytes = model, max_bytes
        self._outputs: dict[Hashable, Tensor] = {}

    @classmethod
    def if_constant(cls, model: Recognizer, config: Config) -> Self | None:
        """A store, if the run gives a cut the same output each time."""
        if config.freeze_encoder is not True or model.encoder.streams:
            return None
        if config.noise.source or config.reverb.source or not config.step.stored_gigabytes:
            return None
        for augment in map(config.augment_of, config.corpora):
            masks = augment.frequency_masks or augment.time_mask_share
            if augment.speeds != [1] or augment.min_gain or augment.max_gain:
                return None
            if augment.narrow_band_probability or (masks and model.frontend.kind == "fbank"):
                return None
        return cls(model, 1e9 * config.step.stored_gigabytes)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Tensor:
        """(B, T, D) for a batch that is on the device, and has rows."""
        model, is_training = self._model, batch.position is not None
        columns = batch.origins, batch.ids, batch.texts, batch.input_lengths.tolist()
        keys = [(is_training, *row) for row in zip(*columns, strict=True)]
        outputs = {key: self._outputs[key] for key in keys if key in self._outputs}
        if missing := [row for row, key in enumerate(keys) if key not in outputs]:
            rows = torch.tensor(missing)
            lengths = batch.input_lengths[rows]
            inputs = batch.inputs[rows.to(model.device, non_blocking=True), : int(lengths.max())]
            encoded, frames = model(inputs, lengths)
            for row, values, length in zip(missing, encoded, frames.tolist(), strict=True):
                outputs[keys[row]] = values = values[:length]
                if values.nbytes <= self._free_bytes and batch.ids[row]:  # a made-up row has no id
                    self._outputs[keys[row]] = values.clone()
                    self._free_bytes -= values.nbytes
        return pad_sequence([outputs[key] for key in keys], batch_first=True)
