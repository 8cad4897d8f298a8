"""The Triton kernels without a GPU: run in Triton's interpreter, and compiled ahead of time."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]


def python(*arguments, interpret):
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpret))}
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def test_kernel_and_loss_tests_pass_in_the_interpreter():
    report = python(
        "pytest",
        "tests/kernels",
        "tests/losses",
        "tests/graphs",
        "tests/lattice",
        "-k",
        "interpreted",
        interpret=True,
    )
    assert "passed" in report
    assert "skipped" not in report


def test_every_kernel_compiles_for_sm_80_and_sm_90_and_none_waits_for_the_device():
    paths = (ROOT / "mctrain/kernels/gpu").glob("*.py")
    tested_elsewhere = {"depthwise", "optimizer"}
    sources = "".join(path.read_text() for path in paths if path.stem not in tested_elsewhere)
    launched = set(re.findall(r"(?:launch|_over_tiles)\(\s*(_\w+)", sources))
    compiled = python("tests.kernels.compile_ahead", "80", "90", interpret=False)
    assert len(launched) == 11
    assert set(compiled.splitlines()) == {f"{k} {sm} ELF" for k in launched for sm in (80, 90)}
