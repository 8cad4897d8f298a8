import threading

import torch

import mctrain
from mctrain.inference.encoding import encode


def test_batches_on_several_threads_give_what_each_input_gives_alone(untrained):
    model, generator = mctrain.load(untrained()).network, torch.Generator().manual_seed(0)
    inputs = [torch.randn(n, 80, generator=generator) for n in (50, 900, 0, 200, 2000, 400, 880)]
    threads, before = set(), torch.get_num_threads()
    model.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    torch.set_num_threads(2)
    try:
        together = encode(model, inputs)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    assert threading.current_thread() not in threads
    for encoded, features in zip(together, inputs, strict=True):
        torch.testing.assert_close(
            encoded.frames, encode(model, [features])[0].frames, atol=1e-4, rtol=0
        )
