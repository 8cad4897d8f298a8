"""The two checks of DDP that always run: its gradient, and its stop at a signal."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import torch

from tests.end_to_end.test_processes import MCTRAIN, call
from tests.training.test_run import scalars

WARNING = re.compile(r"warn|\[W|Traceback|\.py:\d+:", re.IGNORECASE)
# Each rank says what it trains on and what it scores. Forked ranks need no imports of their own.
WATCHED = """
import os
from unittest.mock import patch
from mctrain.cli.main import main
from mctrain.training.callbacks import final_scores
from mctrain.training.module import MultiCorpusModule

step, decode = MultiCorpusModule.training_step, final_scores.decode_share

def training_step(module, batch):
    os.write(1, f"trains on {' '.join(sorted(set(batch.origins)))}\\n".encode())
    return step(module, batch)

def decode_share(model, corpus, search, rank, ranks):
    os.write(1, f"scores {corpus.name} as {rank} of {ranks}\\n".encode())
    return decode(model, corpus, search, rank, ranks)

MultiCorpusModule.training_step, final_scores.decode_share = training_step, decode_share
refusal = AssertionError("DDP did not heed _ddp_params_and_buffers_to_ignore")
with patch("torch.nn.parallel.DistributedDataParallel._sync_buffers", side_effect=refusal):
    main()
"""


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def saved_step(folder):
    path = folder / "checkpoints/last.ckpt"
    return torch.load(path, weights_only=True)["global_step"] if path.exists() else 0


def test_two_ranks_give_the_gradient_and_the_figures_of_one_with_both_batches(
    run, tiny, speech, tmp_path
):
    """An epoch is one step, and the optimiser's first moments are the gradient."""
    overrides = [
        *tiny,
        "augment={speeds:[1],frequency_masks:0,time_mask_share:0,min_gain:0,max_gain:0}",
        "trainer={max_steps:1,gradient_clip_val:0}",
        "mix.epoch_hours=0.003",
        "loss.band=50",
        "corpora.digits.weight=0.85",
        "corpora.commands.weight=0.15",  # a single cut, so that its head is idle on one rank
        f"corpora.digits.valid={speech['digits']}",
        "validation.max_utterances=1",  # so that one rank has nothing to validate
    ]
    one, two = tmp_path / "one", tmp_path / "two"
    run("train", *overrides, "batch.max_seconds=400", f"run_dir={one}")
    overrides += ["batch.max_seconds=200", "trainer.devices=2", "trainer.strategy=ddp_fork"]
    printed = call(sys.executable, "-c", WATCHED, "train", *overrides, f"run_dir={two}")
    assert not WARNING.search(printed), printed
    assert sorted(re.findall("^(?:trains|scores) .*", printed, re.MULTILINE)) == [
        "scores digits as 0 of 2",
        "scores digits as 1 of 2",
        "trains on commands digits",
        "trains on digits",
    ]
    moments = []
    for folder in (one, two):
        [optimizer] = torch.load(folder / "checkpoints/last.ckpt")["optimizer_states"]
        moments.append(
            {n: s.get("momentum", s.get("exp_avg")) for n, s in optimizer["state"].items()}
        )
    torch.testing.assert_close(*moments, atol=1e-7, rtol=1e-3)
    for tag in ("train/loss/digits", "train/loss/commands", "train/grad_norm", "valid/loss/digits"):
        assert scalars(one)[tag] == pytest.approx(scalars(two)[tag], rel=1e-4)
    scores = [json.loads((f / "results.json").read_text())["corpora"]["digits"] for f in (one, two)]
    assert scores[0]["utterances"] == scores[1]["utterances"] == 24
    assert scores[0]["wer"] == scores[1]["wer"]


def check_signal_stops_two_ranks(overrides, folder, number, target):
    """`target` is the process group, the first process, or the second rank."""
    overrides = [*overrides, "trainer={devices:2,max_steps:100000}", "data.workers=1"]
    command = [MCTRAIN, "train", *overrides, "alignments.every_steps=2", f"run_dir={folder}"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    options["preexec_fn"] = lambda: signal.signal(number, signal.SIG_DFL)  # `pytest &` ignores one
    with subprocess.Popen(command, start_new_session=True, **options) as first:
        try:
            has_trained = (folder / "alignments/step-2.jsonl").exists
            wait_for(lambda: has_trained() or first.poll() is not None)
            assert has_trained(), first.stdout.read()
            if target == "second rank":
                os.kill(int(call("pgrep", "-P", str(first.pid), "-f", "--", "-m mctrain")), number)
            else:
                (os.killpg if target == "group" else os.kill)(first.pid, number)
            printed, _ = first.communicate(timeout=120)  # which ends once every process has
        finally:
            with suppress(ProcessLookupError):
                os.killpg(first.pid, signal.SIGKILL)
    assert first.returncode == 128 + number, printed
    assert printed.count(f"Stopped by {number.name}") == 1, printed
    assert not WARNING.search(printed), printed
    assert saved_step(folder) >= 2


def test_sigterm_to_the_second_rank_saves_and_stops_both(tiny, tmp_path):
    check_signal_stops_two_ranks(tiny, tmp_path, signal.SIGTERM, "second rank")
