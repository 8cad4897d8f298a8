"""A packed Conformer beside the padded one. As a script, it does that on the Triton kernels."""

import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import torch

from mctrain.data.batch import Batch
from mctrain.data.packing import Packer
from mctrain.kernels import packed
from mctrain.models.conformer import ConformerConfig, subsampled_lengths
from mctrain.models.encoder import Chunking
from mctrain.models.packed_conformer import WHOLE_UTTERANCES, PackedConformer


def conformer(streams=False, width=24, dropout=0.0):
    torch.manual_seed(0)
    return ConformerConfig(3, width, 2, 16, 5, 4, dropout, 1, streams).build(16)


def batches(lengths, streams, size):
    """The same rows, padded with rubbish and packed."""
    lengths = torch.tensor(lengths)
    inputs = torch.randn(len(lengths), max(int(lengths.max()), 8), 16)
    batch = Batch(inputs, lengths, None, None, None, (), (), (), (), None)
    return batch, Packer(size, 4, partial(subsampled_lengths, streams=streams))(batch)


def run_packed(twin, batch, chunking=None):
    fields = torch.tensor(list(vars(chunking or WHOLE_UTTERANCES).values()), dtype=torch.int32)
    device, packing = twin.dropout.rate.device, batch.packing
    encoded = twin(batch.inputs.to(device), packing.tables.to(device), fields.to(device))
    return encoded[packing.frames]


def assert_packed_is_padded(encoder, lengths, size, chunking=None, twin=None):
    padded, packed_batch = batches(lengths, encoder.streams, size)
    twin = twin or PackedConformer(encoder, is_compiled=False)
    frames = encoder.output_lengths(padded.input_lengths)
    is_speech = torch.arange(int(frames.max())) < frames[:, None]
    upstream = torch.randn(int(frames.sum()), encoder.width)
    results = []
    for owner, encoded in (
        (encoder, encoder(padded.inputs, padded.input_lengths, chunking)),
        (twin, run_packed(twin, packed_batch, chunking)),
    ):
        output = encoded[:, : is_speech.shape[1]][is_speech]
        results.append([output, *torch.autograd.grad(output, list(owner.parameters()), upstream)])
    torch.testing.assert_close(results[1], results[0], atol=3e-4, rtol=1e-3)


def use_triton():
    packed._backend = lambda name, like: import_module(f"mctrain.kernels.gpu.{name}")


def interpret():
    use_triton()
    assert_packed_is_padded(conformer(), [290, 3, 37, 8], 384)
    assert_packed_is_padded(conformer(streams=True), [301, 40], 352, Chunking(4, 8))
    print("equal")


def compile_ahead():
    """Prints each kernel with its card, whether it uses tensor cores, and its shared memory."""
    import triton
    from triton.backends.compiler import GPUTarget

    from mctrain.kernels.gpu import attention, depthwise

    driver = SimpleNamespace(get_current_stream=lambda device: 0)
    driver.get_current_target = lambda: GPUTarget("cuda", driver.get_current_device(), 32)
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        binary = run(kernel, *arguments, **{**options, "warmup": True})
        uses_cores = "mma" in binary.asm["ptx"]
        print(kernel.__name__, binary.metadata.target.arch, uses_cores, binary.metadata.shared)

    triton.JITFunction.run = compile_only
    for capability, dtype, width in ((90, torch.bfloat16, 64), (80, torch.float16, 36)):
        driver.get_current_device = lambda capability=capability: capability
        x = torch.empty(15128, 8, width, dtype=dtype, device="meta")
        ranges = torch.empty(4, len(x), dtype=torch.int32, device="meta")
        attention.attention_backward(x, x, x, ranges, *attention.attention(x, x, x, ranges), x)
        rows, weight = x.flatten(1), torch.empty(31, 8 * width, device="meta")
        depthwise.depthwise(rows, weight, ranges[:2], 15)
        depthwise.depthwise_weight_grad(rows, rows, ranges[:2], 15, 31)


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile_ahead}[sys.argv[1]]()
