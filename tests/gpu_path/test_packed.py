import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

from mctrain.mixing.limits import packed_slots
from mctrain.models.encoder import Chunking
from mctrain.models.packed_conformer import PackedConformer
from tests.gpu_path.packed_cases import assert_packed_is_padded, batches, conformer, run_packed
from tests.kernels.test_triton import python
from tests.mixing.planning import batches as planned
from tests.mixing.planning import durations, make_planner


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.integers(0, 70), max_size=4),
    st.sampled_from([(False, None), (True, None), (True, Chunking(4, 2)), (True, Chunking(2, 8))]),
    st.booleans(),
)
def test_packed_rows_get_the_outputs_and_gradients_of_padded_ones(lengths, kind, recomputes):
    encoder, lengths = conformer(streams=kind[0]), [*lengths, 23]
    twin = PackedConformer(encoder, is_compiled=False)
    if recomputes:
        twin.twin.checkpoint_activations()
    size = sum(map(packed_slots, lengths))  # with nothing to spare
    assert_packed_is_padded(encoder, lengths, size, kind[1], twin)


def test_the_triton_kernels_give_them_too_in_the_interpreter():
    assert python("tests.gpu_path.packed_cases", "interpret", interpret=True) == "equal\n"


def test_the_kernels_compile_for_sm_80_and_sm_90_and_attention_uses_tensor_cores():
    lines = python("tests.gpu_path.packed_cases", "compile", interpret=False).splitlines()
    attention, others = ("_attend", "_query_grad", "_key_value_grad"), ("_convolve", "_weight_grad")
    assert {line.rpartition(" ")[0] for line in lines} == {
        f"{name} {card} {name in attention}" for name in (*attention, *others) for card in (80, 90)
    }
    assert (
        max(int(line.split()[-1]) for line in lines) < 99 * 1024
    )  # the least that such cards have


@pytest.mark.parametrize("recomputes", [False, True])
def test_the_layers_compile_whole_and_no_later_batch_compiles_again(monkeypatch, recomputes):
    counter, compile_with = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **rest: compile_with(f, backend=counter, **rest)
    )
    encoder = conformer(dropout=0.1).eval()
    if recomputes:
        encoder.checkpoint_activations()
    twin = PackedConformer(encoder, is_compiled=True)
    for lengths in ([90, 31], [8, 9, 10, 44, 20], [120]):
        assert_packed_is_padded(encoder, lengths, 136, twin=twin)
        assert counter.frame_count == 3  # the subsampling, and a layer at each rate
    torch.compiler.reset()


def test_dropout_can_be_turned_on_and_keeps_the_mean():
    twin = PackedConformer(conformer(dropout=0.25), is_compiled=False)
    batch = batches([40], False, 48)[1]
    plain = run_packed(twin, batch)
    twin.set_dropout(True)
    assert not torch.allclose(run_packed(twin, batch), plain, atol=1e-2)
    dropped = twin.dropout(torch.ones(100_000))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


def test_a_batch_that_does_not_fit_stays_padded():
    padded, packed = batches([40, 41], False, 88)
    assert packed is padded
    padded, packed = batches([40, 41], False, 96)
    assert packed.row_inputs(1).equal(padded.row_inputs(1))


@pytest.mark.parametrize("rules", [None, "64,128,256", "1:400"])
def test_every_planned_batch_fits_the_packed_length(rules):
    corpora = [durations(3000, 0.11, 0.5), durations(2000, 1, 9)]
    planner = make_planner(corpora, [1, 1], (0.9, 1.0), max_seconds=300, size_rules=rules)
    needed = [packed_slots(batch.frames).sum() for batch in planned(planner.plan(0, 2))]
    assert 0.8 * planner.packed_frames < max(needed) <= planner.packed_frames
