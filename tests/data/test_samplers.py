from collections import Counter

import pytest
import torch
from lhotse import CutSet
from torch._dynamo.testing import CompileCounter

from mctrain.data.samplers import EvaluationSampler, PlanSampler
from mctrain.data.streaming import StreamSampler
from mctrain.models.recognizer import Recognizer
from mctrain.training.lightning_internals import set_progress
from tests.data.test_loading import data_module


def batches_of(data, epochs):
    for epoch in range(epochs):
        set_progress(data.trainer, epoch, 0, 0)
        yield from data.train_dataloader()


def ids(requests):
    return [[(u.origin, u.cut.id) for u in request.utterances] for request in requests]


@pytest.fixture(scope="module")
def sharded(tiny, speech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shar")
    cuts = CutSet.from_file(speech["digits"]).with_recording_path_prefix(speech["digits"].parent)
    cuts.to_shar(folder, {"recording": "wav"}, shard_size=5)
    return [*tiny, f"corpora.digits.train={folder}"]


@pytest.mark.parametrize("sampler", ["plan", "mux", "zip"])
def test_each_row_carries_its_own_origin_id_and_text(sharded, speech, sampler):
    data = data_module([*sharded, f"mix.sampler={sampler}", "corpora.digits.hold_out=0.25"])
    truth = {(name, c.id): c for name, path in speech.items() for c in CutSet.from_file(path)}
    held_out = {pair for batch in ids(EvaluationSampler(data.validation, 100)) for pair in batch}
    seen, speeds = Counter(), set()
    for batch in data.train_dataloader():
        for row, key in enumerate(zip(batch.origins, batch.ids, strict=True)):
            tokens = batch.targets[row, : batch.target_lengths[row]].tolist()
            text = truth[key].supervisions[0].text
            assert data.dataset.text[key[0]][1].decode(tokens) == batch.texts[row] == text
            speeds.add(round(100 * truth[key].duration / int(batch.input_lengths[row]), 1))
            seen[key] += 1
    assert speeds == {0.9, 1.0, 1.1}
    assert set(seen.values()) == {1}
    assert len(held_out) == 6
    if sampler == "zip":  # which stops with the corpus that runs out of batches first
        assert seen.keys() <= truth.keys() - held_out
    else:
        assert seen.keys() == truth.keys() - held_out


@pytest.mark.parametrize(("name", "kind"), [("plan", PlanSampler), ("mux", StreamSampler)])
def test_ranks_share_an_epoch_and_resume_anywhere(sharded, name, kind):
    weights = ["corpora.digits.weight=3", "corpora.commands.weight=1", "mix.unit=cuts"]
    setup = data_module([*sharded, *weights, f"mix.sampler={name}"]).prepared
    samplers = [kind(setup.corpora, setup.planner, rank, 2) for rank in (0, 1)]
    used = Counter()
    for epoch in (0, 1):
        first, second = (ids(sampler.epoch(epoch)) for sampler in samplers)
        assert len(first) == len(second)
        assert ids(samplers[1].epoch(epoch, first_step=2)) == second[2:]
        used.update(pair for batch in first + second for pair in batch)
    assert Counter((origin, n) for (origin, _), n in used.items()) == {
        ("digits", 3): 24,
        ("commands", 1): 24,
    }


def test_mux_buckets_each_cut_at_its_speed(tiny):
    setup = data_module(
        [*tiny, "mix.sampler=mux", "augment.speeds=[0.5,2]", "mix.epoch_hours=0.2"]
    ).prepared
    batches = [
        [u.cut.duration / speed for u, speed in zip(r.utterances, r.speeds, strict=True)]
        for r in StreamSampler(setup.corpora, setup.planner).epoch(0)
    ]
    assert sum(map(sum, batches)) > 0.85 * sum(len(seconds) * max(seconds) for seconds in batches)


def test_zip_puts_every_corpus_in_every_batch(sharded):
    for batch in data_module([*sharded, "mix.sampler=zip"]).train_dataloader():
        assert set(batch.origins) == {"digits", "commands"}


def test_augmentation_follows_the_plan_and_not_the_workers(tiny):
    alone, helped = (data_module([*tiny, f"data.workers={n}"]).train_dataloader() for n in (0, 1))
    for first, second in zip(alone, helped, strict=True):
        assert torch.equal(first.inputs, second.inputs)


def test_evaluation_scores_each_cut_once_in_equal_steps(tiny):
    corpora = data_module(tiny).prepared.corpora
    ranks = [ids(EvaluationSampler(corpora, 2, rank, 5)) for rank in range(5)]
    assert len({len(rank) for rank in ranks}) == 1
    used = [pair for rank in ranks for batch in rank for pair in batch]
    assert len(used) == len(set(used)) == 48


def test_with_size_rules_torch_compile_stops_recompiling(tiny):
    def compilations(data, most):
        torch.compiler.reset()
        counter = CompileCounter()
        encoder = Recognizer(data.prepared.spec).encoder
        encoder.compile(backend=counter, dynamic=False, fullgraph=True)
        with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=99):
            for batch in batches_of(data, 8):
                encoder(batch.inputs, batch.input_lengths)
                if counter.frame_count > most:
                    break
        return counter.frame_count

    overrides = [*tiny, "batch.min_cut_seconds=1", "batch.max_cut_seconds=2"]
    fixed = data_module([*overrides, "batch.size_rules=2"])
    sizes = len(fixed.prepared.planner.merger.example_sizes)
    assert 1 < compilations(fixed, sizes) <= sizes < compilations(data_module(overrides), sizes)


@pytest.mark.filterwarnings("ignore:We have exceeded the max_duration")
@pytest.mark.parametrize("sampler", ["mux", "zip"])
@pytest.mark.parametrize(("weight", "origins"), [(0, 1), (0.03, 2)])
def test_streaming_one_corpus_or_one_cut_of_a_corpus(sharded, sampler, weight, origins):
    weights = ["corpora.digits.weight=1", f"corpora.commands.weight={weight}"]
    batches = data_module([*sharded, *weights, f"mix.sampler={sampler}"]).train_dataloader()
    assert len({origin for batch in batches for origin in batch.origins}) == origins


def test_limit_train_batches_is_for_each_epoch(tiny):
    batches = batches_of(data_module(tiny, limit_train_batches=2), 2)
    assert [(b.position.epoch, b.position.step) for b in batches] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]


@pytest.mark.parametrize("sampler", ["mux", "zip"])
def test_an_epoch_that_takes_part_of_a_manifest_takes_from_all_over_it(tiny, speech, sampler):
    weights = ["corpora.digits.weight=1", "corpora.commands.weight=3", "mix.unit=cuts"]
    data = data_module([*tiny, *weights, "mix.until=commands", f"mix.sampler={sampler}"])
    order = [cut.id for cut in CutSet.from_file(speech["digits"])]
    taken = [
        order.index(name)
        for batch in data.train_dataloader()
        for origin, name in zip(batch.origins, batch.ids, strict=True)
        if origin == "digits"
    ]
    assert len(taken) <= 8 < max(taken) - min(taken)


def test_short_epochs_go_through_shards_once_and_do_not_read_those_they_pass(sharded):
    settings = "mix.sampler=mux", "corpora.digits.hold_out=0.25", "mix.epoch_hours=0.001"
    setup = data_module(
        [*sharded, "corpora.digits.weight=1", "corpora.commands.weight=0", *settings]
    ).prepared
    sampler, seen, epoch = StreamSampler(setup.corpora, setup.planner), [], 0
    while len(seen) < 18:
        utterances = [u for request in sampler.epoch(epoch) for u in request.utterances]
        seen += [u.cut.id for u in utterances]
        assert len({path for u in utterances for path in u.files()}) <= 2
        epoch += 1
    assert epoch > 5
    assert len(set(seen)) == 18 > len(seen) - 3
