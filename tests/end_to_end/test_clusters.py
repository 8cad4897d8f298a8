"""Signals, several ranks and nodes, and launchers: each needs processes of its own."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
import yaml

import mctrain
from tests.end_to_end.test_processes import MCTRAIN, call
from tests.end_to_end.test_two_ranks import (
    WARNING,
    check_signal_stops_two_ranks,
    saved_step,
    wait_for,
)
from tests.training.test_launchers import srun
from tests.training.test_run import scalars, weights

pytestmark = pytest.mark.slow
# Forked from a process that has imported everything, a run starts in a fraction of a second.
FORKER = """
import os, sys
import mctrain.cli.launch, mctrain.kernels.cpu
from mctrain.cli.main import main
for _ in sys.stdin:
    if not (child := os.fork()):
        os.setsid()
        os.dup2(2, 1)
        main(sys.argv[1:])
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def test_twenty_kills_lose_nothing(tiny, speech, tmp_path):
    command = [
        "train",
        *tiny,
        "encoder.dropout=0.1",
        "data.workers=1",
        "checkpoints.every_steps=1",
        "batch.max_seconds=6",
    ]
    command += [
        "trainer={max_steps:150,accumulate_grad_batches:2,val_check_interval:14}",
        "corpora.digits.hold_out=0.1",
    ]
    command += [f"noise.source={speech['commands'].parent}"]
    call(MCTRAIN, *command, f"run_dir={tmp_path}/whole")
    folder, rng, steps = tmp_path / "killed", random.Random(0), [0]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", FORKER, *command, f"run_dir={folder}"], **pipes
    ) as forker:
        for kill in range(21):
            print(file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())
            if kill < 20:
                wait_for(lambda: saved_step(folder) > steps[-1])
                time.sleep(rng.uniform(0, 0.15))
                if kill % 2:  # in the middle of a save
                    wait_for(lambda: any(folder.glob("checkpoints/.*.partial*")))
                os.killpg(child, signal.SIGKILL)
            assert int(forker.stdout.readline()) == (-signal.SIGKILL if kill < 20 else 0)
            steps.append(saved_step(folder))
            assert mctrain.load(folder / "checkpoints/last.ckpt").heads
    ends = (
        torch.load(run / "checkpoints/last.ckpt")["weights"] for run in (folder, tmp_path / "whole")
    )
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    torch.testing.assert_close(weights(folder), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert not list(folder.rglob("*partial*"))


def test_two_nodes_go_on_in_step_past_bad_audio_and_one_rank_resumes_them(tiny, speech, tmp_path):
    rows = [f"{path},ONE" for path in sorted(speech["digits"].parent.glob("*.wav"))]
    (tmp_path / "t.csv").write_text("\n".join([*rows, *(f"gone{n}.wav,ONE" for n in range(6))]))
    overrides = [
        *tiny,
        f"corpora.digits.train={tmp_path}/t.csv",
        "batch.max_seconds=5",
        "corpora.commands.hold_out=0.2",
    ]
    overrides += [
        f"data.cache_dir={tmp_path}/cache",
        f"run_dir={tmp_path}/run",
        "trainer.precision=bf16-mixed",
    ]
    launch = [
        MCTRAIN.with_name("torchrun"),
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    run = ["-m", "mctrain", "train", *overrides, "trainer.max_epochs=1"]
    nodes = [subprocess.Popen([*launch, f"--node-rank={n}", *run]) for n in (0, 1)]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert len((tmp_path / "run/skipped.jsonl").read_text().splitlines()) == 6
    assert len(list(tmp_path.glob("cache/index/*/*/facts.json"))) == 2
    again = subprocess.run(
        [MCTRAIN, "train", *overrides, "trainer.max_epochs=2"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "was on 2 rank(s), and is now on 1" in again.stderr


def test_srun_starts_the_ranks_and_a_term_of_weight_zero_trains(tiny, untrained, tmp_path):
    """The new config gives no weight to the CTC output that the initial model has."""
    given = [text for text in tiny if not text.startswith("encoder")]
    command = [MCTRAIN, "train", *given, f"init_from={untrained('head.ctc.weight=0.3')}"]
    command += ["trainer.max_steps=3", "head.timing.weight=0", "head.ctc.weight=0", "run_dir=run"]
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    tasks = [
        subprocess.Popen(command, cwd=tmp_path, env=os.environ | srun(rank, 2) | address)
        for rank in (0, 1)
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]
    saved = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    assert (saved["global_step"], saved["MixDataModule"]["ranks"]) == (3, 2)


def test_ddp_spawn_trains_quietly_and_reports_its_scores(tiny, speech, tmp_path):
    overrides = ["trainer={devices:2,strategy:ddp_spawn,max_steps:3}", f"run_dir={tmp_path}"]
    overrides += [f"noise.source={speech['commands'].parent}", "heads.commands.ctc.weight=0.3"]
    printed = call(MCTRAIN, "train", *tiny, *overrides, f"corpora.digits.valid={speech['digits']}")
    assert not WARNING.search(printed), printed
    assert "its results and report.html are in" in printed


def test_an_error_in_forked_ranks_is_one_short_message(tiny, speech, tmp_path):
    rows = [f"{path},ONE" for path in sorted(speech["digits"].parent.glob("*.wav"))]
    (tmp_path / "t.csv").write_text("\n".join([*rows, *(f"gone{n}.wav,ONE" for n in range(6))]))
    overrides = [f"corpora.digits.train={tmp_path}/t.csv", "skips.spare=0", "data.workers=1"]
    overrides += ["trainer={devices:2,strategy:ddp_fork}", f"run_dir={tmp_path}/run"]
    command = [MCTRAIN, "train", *tiny, *overrides]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr.count("too much of digits is unreadable")) == (2, 1)
    assert not WARNING.search(done.stderr), done.stderr


@pytest.mark.parametrize(
    ("overrides", "number", "target"),
    [
        ([], signal.SIGTERM, "group"),
        ([], signal.SIGINT, "group"),
        (["trainer.strategy=ddp_spawn"], signal.SIGINT, "group"),
        (["trainer.strategy=ddp_fork"], signal.SIGTERM, "first"),
    ],
)
def test_a_signal_saves_and_stops_all_ranks(tiny, tmp_path, overrides, number, target):
    check_signal_stops_two_ranks([*tiny, *overrides], tmp_path, number, target)


def test_submitit_gives_a_folder_for_each_job(tiny, tmp_path):
    call(
        MCTRAIN,
        "train",
        "-m",
        *tiny,
        "hydra/launcher=submitit_local",
        "trainer.max_steps=2",
        "seed=1,2",
        "run_dir=sweep",
        cwd=tmp_path,
    )
    assert [mctrain.load(tmp_path / f"sweep/{job}").heads for job in (0, 1)] == [
        ["digits", "commands"]
    ] * 2


@pytest.mark.parametrize(
    ("example", "jobs"), [("weights", 3), ("seeds", 3), ("losses", 4), ("optuna", 3)]
)
def test_the_example_sweeps(tmp_path, example, jobs):
    shorter = [
        "trainer.max_steps=2",
        "validation.max_utterances=5",
        "corpora.a.test=null",
        "corpora.b.test=null",
    ]
    trials = ["hydra.sweeper.n_trials=3"] * (example == "optuna")
    call(
        MCTRAIN,
        "train",
        "-m",
        "+recipe=demo",
        f"+sweep={example}",
        *shorter,
        *trials,
        "run_dir=sweep",
        cwd=tmp_path,
    )
    configs = {
        str(yaml.safe_load(path.read_text()) | {"run_dir": ""})
        for path in tmp_path.glob("sweep/*/config.yaml")
    }
    assert len(configs) == len(list(tmp_path.glob("sweep/*/report.html"))) == jobs
    if trials:
        best = min(scalars(tmp_path / f"sweep/{job}")["valid/wer"][2] for job in range(3))
        assert yaml.safe_load((tmp_path / "sweep/optimization_results.yaml").read_text())[
            "best_value"
        ] == pytest.approx(best, abs=0.01)
