"""A stop signal saves the run, whenever it comes."""

import os
import signal
from unittest.mock import Mock

import pytest

from mctrain.training.module import MultiCorpusModule
from mctrain.training.signals import STOP_SIGNALS, StopSignals
from tests.end_to_end.test_two_ranks import saved_step


@pytest.fixture(autouse=True)
def _usual_handlers():
    """Whatever started pytest may ignore some signals."""
    before = {number: signal.signal(number, signal.SIG_DFL) for number in STOP_SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def interrupted(run, tiny, tmp_path, monkeypatch):
    """Trains for up to 4 steps, with `numbers` raised in `hook` once `step` steps are done."""

    def interrupted(numbers, *overrides, status, hook="on_after_backward", step=1):
        original = getattr(MultiCorpusModule, hook)

        def interrupt(module):
            for number in numbers if module.global_step == step else ():
                signal.raise_signal(number)
            original(module)

        overrides += ("trainer.max_steps=4", "batch.max_seconds=3", f"run_dir={tmp_path}")
        with monkeypatch.context() as patch:
            patch.setattr(MultiCorpusModule, hook, interrupt)
            return run("train", *tiny, *overrides, status=status).err

    return interrupted


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_signal_saves_at_the_end_of_the_step(interrupted, tmp_path, name):
    number, handlers = getattr(signal, name), list(map(signal.getsignal, STOP_SIGNALS))
    assert f"Stopped by {name}" in interrupted([number], status=128 + number)
    assert saved_step(tmp_path) == 2
    assert list(map(signal.getsignal, STOP_SIGNALS)) == handlers


def test_a_second_ctrl_c_quits_at_once(interrupted, tmp_path):
    interrupted([signal.SIGINT] * 2, status=1)
    assert saved_step(tmp_path) == 0


def test_submitit_requeues_after_the_save_even_if_sigterm_came_first(interrupted, tmp_path):
    saved = []
    signal.signal(signal.SIGUSR2, lambda *_: saved.append(saved_step(tmp_path)))
    interrupted([signal.SIGTERM, signal.SIGUSR2], status=128 + signal.SIGUSR2)
    assert saved == [2]


@pytest.mark.parametrize("step", [2, 4])
def test_a_signal_during_a_validation_stops_the_run_at_its_end(interrupted, tmp_path, step):
    overrides = ["corpora.commands.hold_out=0.1", "trainer.val_check_interval=2"]
    interrupted([signal.SIGTERM], *overrides, status=143, hook="on_validation_start", step=step)
    assert saved_step(tmp_path) == step
    interrupted([], *overrides, status=0)
    assert (tmp_path / "results.json").exists()


def test_lightning_sets_no_handler_of_its_own(run, tiny, tmp_path, monkeypatch):
    handlers = []

    def note_handler(*_):
        handlers.append(signal.getsignal(signal.SIGTERM))
        raise OSError("that is all")

    monkeypatch.setattr("mctrain.training.callbacks.probe.demanding_batches", note_handler)
    run("train", *tiny, f"run_dir={tmp_path}", status=2)
    assert handlers == [signal.SIG_DFL]


def test_nohup_holds_and_ctrl_c_outlives_a_closed_pipe(monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    (signals := StopSignals()).install()
    signal.raise_signal(signal.SIGHUP)
    assert not signals.received
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", Mock(side_effect=BrokenPipeError))
        signal.raise_signal(signal.SIGINT)
    assert signals.received == signal.SIGINT
