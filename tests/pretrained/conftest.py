from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def parakeet(tmp_path_factory):
    """Makes a tiny Parakeet of a kind: its folder, and `transformers`' own objects."""
    from tests.pretrained.tiny_models import save_parakeet

    @cache
    def parakeet(kind):
        model, extractor, tokenizer = save_parakeet(kind, folder := tmp_path_factory.mktemp(kind))
        return SimpleNamespace(folder=folder, model=model, extractor=extractor, tokenizer=tokenizer)

    return parakeet


@pytest.fixture(scope="session")
def sounds():
    """Noisy chirps whose lengths fall differently against the frames."""
    rng = np.random.default_rng(0)

    def sound(samples):
        phase = np.cumsum(np.repeat(rng.uniform(0.02, 1.5, samples // 900 + 1), 900)[:samples])
        return (0.2 * np.sin(phase) + 0.02 * rng.normal(size=samples)).astype(np.float32)

    return list(map(sound, (20_480, 9_001, 1_439, 30_719)))
