"""The Triton kernels without a GPU: run in Triton's interpreter, and compiled ahead of time."""

import os
import re
import subprocess
import sys
from itertools import product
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
        "tests/decoding",
        "-k",
        "interpreted",
        interpret=True,
    )
    assert "passed" in report
    assert "skipped" not in report


def test_every_kernel_compiles_once_for_sm_80_and_sm_90_and_spills_no_register():
    paths = (ROOT / "mctrain/kernels/gpu").glob("*.py")
    tested_elsewhere = {"depthwise", "attention"}
    sources = "".join(path.read_text() for path in paths if path.stem not in tested_elsewhere)
    names = re.findall(r"@kernel\(.*\)\ndef (\w+)", sources)
    report = python("tests.kernels.compile_ahead", "80", "90", interpret=False)
    binaries = [line.split() for line in report.splitlines()]
    assert len(names) == 21
    assert {(name, sm) for name, sm, *_ in binaries} == set(product(names, ("80", "90")))
    assert [row for row in binaries if row[3] != "0"] == []
